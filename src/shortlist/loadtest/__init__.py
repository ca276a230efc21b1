"""Drives a server with requests and reports what it saw."""
