"""Changes to profiles while they are served: the ordered log, and who writes and reads it."""
