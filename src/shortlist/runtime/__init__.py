"""Opens bundles and scores with them. It knows no compiler and no transport."""
