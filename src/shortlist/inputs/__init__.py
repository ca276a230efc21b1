"""Turns what callers hold into requests, and binds their columns to a model's inputs."""
