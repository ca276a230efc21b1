"""XGBoost: JSON and UBJSON hold the same document, which becomes the forest."""
