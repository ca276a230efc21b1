"""Builds and updates a bundle's tables of user and item profiles."""
