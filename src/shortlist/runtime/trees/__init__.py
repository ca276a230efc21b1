"""Scores tree ensembles from portable tables."""
