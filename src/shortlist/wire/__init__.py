"""The gRPC messages, and their conversion to and from Shortlist's own types."""

RANKER = "shortlist.v1.Ranker"
MAX_MESSAGE_BYTES = 64 << 20
