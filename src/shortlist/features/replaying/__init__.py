"""Indexes past events on disk, so that replay and samples need little memory."""
