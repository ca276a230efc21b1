"""Learns a graph's shapes, valid ids and costs, mostly by running it."""
