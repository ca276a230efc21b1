"""Runs the attention kernel that bundles of format 1 describe. New bundles use `kernel`."""
