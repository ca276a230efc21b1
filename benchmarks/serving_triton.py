"""Triton with CatBoost in its Python backend, and Triton's own load generator.

Both are found through the environment: `TRITON_PYTHON` is the interpreter of an environment that
has `nvidia-pytriton`, `catboost` and `numpy<2`, and `perf_analyzer` is on the PATH.
"""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.serving_processes import on_server_core
from testkit.servers import wait_for

_CONFIG = """
backend: "python"
max_batch_size: 0
input [{ name: "input", data_type: TYPE_FP32, dims: [-1, -1] }]
output [{ name: "score", data_type: TYPE_FP64, dims: [-1] }]
instance_group [{ kind: KIND_CPU, count: 1 }]
"""
_MODEL = """
import sys
sys.path.insert(0, {packages!r})
import catboost
import triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, _):
        self.model = catboost.CatBoost().load_model({path!r})
        self.width = len(self.model.feature_names_)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        x = triton.get_input_tensor_by_name(request, "input").as_numpy()
        if x.shape[1] != self.width:
            x = x.T
        scores = self.model.predict(catboost.Pool(x, thread_count=1), thread_count=1)
        return triton.InferenceResponse([triton.Tensor("score", scores)])
"""
_ASK = """
import sys, sysconfig
print(sysconfig.get_path("purelib"), sys.base_prefix, sysconfig.get_python_version(), sep="\\n")
"""


@contextmanager
def triton(path: Path) -> Iterator[tuple[str, int]]:
    """The gRPC address and process id of a Triton that serves this model under its file's stem.

    It also takes the matrix transposed, which CatBoost reads without a copy.
    """
    if "TRITON_PYTHON" not in os.environ or not shutil.which("perf_analyzer"):
        raise SystemExit(__doc__)
    asked = subprocess.check_output([os.environ["TRITON_PYTHON"], "-c", _ASK], text=True)
    packages, home, python = asked.splitlines()
    installed = Path(packages, "pytriton", "tritonserver")
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        backends, model = Path(folder, "backends"), Path(folder, "models", path.stem)
        shutil.copytree(installed / "backends", backends)
        stub = installed / "python_backend_stubs" / python / "triton_python_backend_stub"
        Path(shutil.copy(stub, backends / "python")).chmod(0o755)
        (model / "1").mkdir(parents=True)
        (model / "config.pbtxt").write_text(_CONFIG)
        (model / "1" / "model.py").write_text(_MODEL.format(packages=packages, path=str(path)))
        probe.bind(("127.0.0.1", 0))
        place = probe.getsockname()
        probe.close()
        command = [
            *(installed / "bin" / "tritonserver", "--model-repository", model.parent),
            *("--backend-directory", backends, "--cache-directory", installed / "caches"),
            *("--grpc-address", place[0], "--grpc-port", str(place[1])),
            *("--allow-http", "false", "--allow-metrics", "false", "--log-info", "false"),
            *("--log-warning", "false", "--log-error", "false"),
        ]
        libraries = f"{home}/lib:{packages}/nvidia_pytriton.libs"
        environment = {"PYTHONHOME": home, "LD_LIBRARY_PATH": libraries, "OMP_NUM_THREADS": "1"}
        with on_server_core():
            process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)

        def listens() -> bool:
            if process.poll() is not None:
                raise SystemExit("Triton did not start")
            with socket.socket() as caller:
                return caller.connect_ex(place) == 0

        try:
            wait_for(listens)
            yield "{}:{}".format(*place), process.pid
        finally:
            process.terminate()
            process.wait()


def perf_analyzer(
    address: str, model: str, tensor: Path, shape: tuple[int, ...], calls: int
) -> int:
    """Send the file `tensor`, named as the input, this many times with eight in flight."""
    command = [
        *("perf_analyzer", "-i", "grpc", "-u", address, "-m", model),
        *("--shape", f"input:{shape[0]},{shape[1]}", "--input-data", str(tensor.parent)),
        *("--concurrency-range", "8", "--request-count", str(calls)),
    ]
    said = subprocess.run(command, capture_output=True, text=True, cwd=tensor.parent, timeout=120)
    if said.returncode or f"Request count: {calls}" not in said.stdout:
        raise SystemExit(f"perf_analyzer failed:\n{said.stdout}{said.stderr}")
    return calls
