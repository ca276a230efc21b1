"""Servers, stores, models and trials that both the tests and the benchmarks use."""
