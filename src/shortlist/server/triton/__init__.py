"""Serves a Triton repository as it is: reads `config.pbtxt`, and shapes replies as it says."""
