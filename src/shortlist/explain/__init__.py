"""`shortlist explain`: why one row of a file beats another, and what matters overall."""
