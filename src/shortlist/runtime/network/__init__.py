"""Runs the ONNX graphs of a compiled network."""
