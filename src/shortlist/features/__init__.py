"""Live features: events in, session queues and windowed counters out, now or at any past time."""
