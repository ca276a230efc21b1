"""Turns a plan's per-candidate terms into a program for the runtime's network kernel."""
