"""Runs a network's per-candidate work in machine code, a block of candidates at a time.

A vector holds the same value for every candidate of the block. So slices, transposes and joins cost
nothing, a sum along any axis is a plain vector addition, and a block's tensors stay in the cache.
"""
