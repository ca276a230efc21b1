"""Starts, supervises and stops the server's processes."""
