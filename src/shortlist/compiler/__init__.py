"""Turns a trainer's model into a bundle. It knows no transport."""
