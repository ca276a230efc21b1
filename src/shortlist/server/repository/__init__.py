"""Follows the folder of models, and keeps a catalog of the versions that are fit to serve.

One worker leads. It reads the folder (`listing`, `observer`), makes the server's own copy of each
version (`copies`) and decides what to serve (`planner`, `policy`). It writes that as a `plan` into
memory that all workers share. Each worker loads what the plan asks for (`loader`), and routes calls
by the `catalog` that follows from it. So a worker that restarts needs nothing from the folder.
"""
