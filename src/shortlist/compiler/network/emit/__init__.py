"""Writes terms back as ONNX graphs, and the graphs as a bundle."""
