"""Scores and evaluates files, with the runtime that the server uses."""
