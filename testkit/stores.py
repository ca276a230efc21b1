"""A real Valkey or Redis server on a free loopback port."""

import shutil
import socket
import subprocess
import tempfile

import pytest

from testkit.servers import wait_for

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")


class Redis:
    def __init__(self):
        self._valkey = pytest.importorskip("valkey")
        if PROGRAM is None:
            pytest.skip("neither valkey-server nor redis-server is installed")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = self._valkey.Valkey.from_url(self.url)
        self._folder = tempfile.TemporaryDirectory()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(
            [PROGRAM, *flags], cwd=self._folder.name, stdout=subprocess.DEVNULL
        )
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "the store did not start"
        try:
            return self.client.ping()
        except self._valkey.ConnectionError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.client.close()
        self._folder.cleanup()
