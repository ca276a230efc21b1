"""Reads an ONNX or PyTorch model as one tidy graph with named inputs."""
