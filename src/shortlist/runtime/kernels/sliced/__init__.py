"""Finds leaves for a whole span of documents at once, with one bit for each.

A slice is 64 bytes, of which bit v of byte b belongs to document `64 * v + b` of the span. One
logical instruction then does for 512 documents what a byte comparison does for 64.
"""
