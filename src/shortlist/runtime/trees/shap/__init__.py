"""Exact SHAP values of tree ensembles, with the training weights of the leaves as background."""
