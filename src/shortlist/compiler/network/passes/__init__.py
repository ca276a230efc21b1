"""Rewrites of terms, one to a file."""
