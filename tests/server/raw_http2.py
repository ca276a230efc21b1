"""A blocking HTTP/2 peer that sends exactly what a test says, as no gRPC library would."""

import socket
import struct

import ngh2

SCORE = "/shortlist.v1.Ranker/Score"
CHECK = "/grpc.health.v1.Health/Check"


def framed(message, compressed=False):
    return struct.pack(">BI", compressed, len(message)) + message


def connect(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=30)


class RawPeer:
    def __init__(self, address, settings=None):
        self.socket = connect(address)
        self.session = ngh2.Connection(ngh2.Role.CLIENT)
        self.session.initiate_connection(settings)
        self.events, self.closed = [], False
        self.until(lambda: self.seen(ngh2.SettingsReceived))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def open(self, path=SCORE, data=b"", end=False, **headers):
        usual = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
        usual |= {"content-type": "application/grpc", "te": "trailers"}
        usual |= {name.replace("_", "-"): value for name, value in headers.items()}
        stream = self.session.send_request([(k.encode(), v.encode()) for k, v in usual.items()])
        if data or end:
            self.session.send_data(stream, data, end_stream=end)
        return stream

    def flush(self):
        self.socket.sendall(self.session.data_to_send())

    def until(self, condition):
        while not condition():
            assert not self.closed, "the server closed the connection"
            self.flush()
            data = self.socket.recv(1 << 20)
            self.closed = not data
            self.session.receive_data(data)
            self.events += self.session.events()

    def settle(self):
        """Returns once the server has handled all that can be sent."""
        for _ in range(2):
            earlier = len(self.seen(ngh2.PingAcknowledged))
            self.flush()
            self.session.ping()
            self.until(lambda earlier=earlier: len(self.seen(ngh2.PingAcknowledged)) > earlier)

    def seen(self, kind, stream=None):
        found = [event for event in self.events if isinstance(event, kind)]
        return [event for event in found if stream is None or event.stream_id == stream]

    def fields(self, stream):
        blocks = self.seen(ngh2.ResponseReceived | ngh2.TrailersReceived, stream)
        return {k.decode(): v.decode() for block in blocks for k, v in block.headers}

    def status(self, stream):
        self.until(lambda: "grpc-status" in self.fields(stream))
        return int(self.fields(stream)["grpc-status"])

    def reply(self, stream):
        assert self.status(stream) == 0, self.fields(stream)
        return b"".join(event.data for event in self.seen(ngh2.DataReceived, stream))[5:]
