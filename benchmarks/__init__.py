"""Speed and memory trials. Run one with `python -m benchmarks.NAME`."""
