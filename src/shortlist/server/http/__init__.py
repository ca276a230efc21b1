"""The HTTP face: plain JSON, health and metrics, and the guards in front of every route."""
