"""A transport-neutral core, and thin faces in front of it."""
