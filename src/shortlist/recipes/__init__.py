"""What the training recipes in `models/` share, so that a recipe's folder can be copied alone."""
