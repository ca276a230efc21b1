"""Sessions and counters as records in a store."""
