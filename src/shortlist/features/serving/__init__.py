"""Fills requests with live features, and answers the Features service."""
