"""What a server reports about itself: metrics, logs, traces and shadow comparisons."""
