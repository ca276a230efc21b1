"""The gRPC face: the services, and the transport that carries them."""
