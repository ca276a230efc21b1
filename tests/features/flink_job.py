"""The example job, with a step that fails once after a checkpoint. It runs on Flink's Python."""

import runpy
import sys
import time
from pathlib import Path

from pyflink.common import Configuration, Types
from pyflink.datastream import StreamExecutionEnvironment

folder, url = Path(sys.argv[1]), sys.argv[2]
example = runpy.run_path(Path(__file__).parents[2] / "examples/flink/clicks.py")


def fail_once(line):
    if not (folder / "failed").exists():
        time.sleep(0.002)
        late = int(line.split()[1].lstrip("h")) >= 3000
        if late and any((folder / "checkpoints").glob("*/chk-*/_metadata")):
            (folder / "failed").touch()
            raise RuntimeError("failing on purpose")
    return line


settings = Configuration()
for name, value in {
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": "5",
    "heartbeat.timeout": "10 min",
    "execution.checkpointing.dir": (folder / "checkpoints").as_uri(),
    "python.fn-execution.bundle.size": "200",
    "python.executable": sys.executable,
    **dict.fromkeys(("rest.bind-address", "jobmanager.bind-host"), "127.0.0.1"),
    **dict.fromkeys(("taskmanager.bind-host", "taskmanager.host"), "127.0.0.1"),
}.items():
    settings.set_string(name, value)
env = StreamExecutionEnvironment.get_execution_environment(settings)
env.set_parallelism(2).enable_checkpointing(500)
lines = example["read_log"](env, str(folder / "log"))
example["record_log"](lines.map(fail_once, Types.STRING()), url)
env.execute()
