"""gRPC stacks other than grpcio. Each test is skipped if its program is missing.

Node finds @grpc/grpc-js and @grpc/proto-loader through NODE_PATH.
"""

import base64
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import NotFoundError, TooLargeError
from testkit.servers import serve, wait_for

PROTO = Path(__file__).parents[2] / "protos" / "shortlist" / "v1" / "ranking.proto"
NODE = """
const grpc = require("@grpc/grpc-js");
const [proto, address] = process.argv.slice(1);
const loaded = require("@grpc/proto-loader").loadSync(proto, { enums: String });
const { Ranker } = grpc.loadPackageDefinition(loaded).shortlist.v1;
const matrix = require("node:fs").readFileSync(0);
const packedRows = { matrix, rows: matrix.length / 24, type: "FLOAT32" };

async function main(compression) {
  const options = { "grpc.default_compression_algorithm": compression };
  const client = new Ranker(address, grpc.credentials.createInsecure(), options);
  const call = (request) => new Promise((resolve) => client.score(request, (error, reply) =>
    resolve(error ? error.code : reply.packedScores.data.toString("base64"))));
  const seen = new Set();
  for (const end = Date.now() + 700; Date.now() < end; ) {
    const replies = await Promise.all([call({ packedRows }), call({ packedRows, model: "no" })]);
    replies.forEach((reply) => seen.add(reply));
  }
  client.close();
  return [...seen];
}
Promise.all([main(0), main(2)]).then((found) => console.log(JSON.stringify(found)));
"""
NGINX = """
daemon off; pid {folder}/pid; error_log {folder}/log;
events {{}}
http {{
  access_log off; client_max_body_size 0;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream ranker {{ server {upstream}; keepalive 2; }}
  server {{ listen {address} http2; location / {{ grpc_pass grpc://ranker; }} }}
}}
"""


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    return program


@pytest.fixture(scope="module")
def renewing(ranker):
    """A server that renews its connections several times in each test."""
    with serve(ranker.path, "--max-connection-age", 0.1, "--max-message-bytes", 4 << 20) as server:
        yield server


def test_grpc_js_gets_scores_and_statuses_across_renewals(renewing, ranker):

    if "NODE_PATH" not in os.environ:
        pytest.skip("NODE_PATH is not set")
    command = [need("node"), "-e", NODE, PROTO, renewing.address]
    said = subprocess.check_output(command, input=np.tile(ranker.x, (30, 1)).tobytes(), timeout=100)
    for scores, status in json.loads(said):
        found = np.frombuffer(base64.b64decode(scores))
        assert_allclose(found, np.tile(ranker.scores, 30), atol=1e-6)
        assert status == 5


def test_calls_and_refusals_pass_through_nginx(renewing, ranker, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = free.getsockname()
    address = "{}:{}".format(*place)
    text = NGINX.format(folder=tmp_path, upstream=renewing.address, address=address)
    (tmp_path / "conf").write_text(text)

    def listens():
        with socket.socket() as caller:
            return caller.connect_ex(place) == 0

    with subprocess.Popen([need("nginx"), "-e", "stderr", "-c", tmp_path / "conf"]) as proxy:
        try:
            wait_for(listens, 20)
            with shortlist.Client(address) as client:
                for copies in [1, 200] * 8:
                    x = np.tile(ranker.x, (copies, 1))
                    assert_allclose(client.score("", x), np.tile(ranker.scores, copies), atol=1e-6)
                    with pytest.raises(NotFoundError):
                        client.score("absent", x)
                    with pytest.raises(TooLargeError):
                        client.score("", np.zeros((1000, 1100), "f"))
        finally:
            proxy.terminate()


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_perf_analyzer_drives_the_inference_protocol(renewing, protocol, tmp_path):
    address = renewing.address if protocol == "grpc" else renewing.http_address
    before = renewing.metric("shortlist_requests_total", status="ok")
    command = [need("perf_analyzer"), "-i", protocol, "-u", address, "-m", "ranker"]
    command += ["--shape", "input:2000,6", "--concurrency-range", "4", "--request-count", "400"]
    subprocess.run(command, check=True, cwd=tmp_path, timeout=100)
    assert renewing.metric("shortlist_requests_total", status="ok") == before + 400
