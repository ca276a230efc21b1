"""LightGBM: model text and `dump_model` JSON are each parsed into a `Saved`, then converted."""
