"""The request log and the event log, and the training rows made from them."""
