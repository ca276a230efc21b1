"""Seeded fault injection: real servers under traffic, checked against what they acknowledged."""
