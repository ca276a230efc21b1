"""CatBoost: `.cbm` and JSON are each parsed into a `Saved`, which becomes the forest."""
