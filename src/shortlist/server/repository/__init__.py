"""Follows the folder of models, and keeps a catalog of the versions that are fit to serve."""
