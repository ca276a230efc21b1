"""scikit-learn: fitted trees, forests and gradient boosting, read from the objects."""
