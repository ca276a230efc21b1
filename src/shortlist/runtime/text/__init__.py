"""Scores pairs of a query and a text with a cross-encoder."""
