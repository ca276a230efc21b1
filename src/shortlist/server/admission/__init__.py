"""Decides which calls run now, which wait and which are refused."""
