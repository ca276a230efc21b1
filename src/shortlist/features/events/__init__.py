"""Events on their way in: read from callers and files, then checked."""
