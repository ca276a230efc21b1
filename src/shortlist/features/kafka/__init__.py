"""Reads events and profile changes from a Kafka topic. It needs `shortlist[kafka]`."""
