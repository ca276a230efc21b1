"""Trains on several workers with Ray Train, which restarts them from a checkpoint if one dies."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from shortlist.batch.cluster import is_local, ray_session
from shortlist.errors import InputError, UnavailableError

RESTARTS = 3


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several workers, on Ray Train")
    group.add_argument("--workers", type=int, default=1, metavar="N")
    group.add_argument("--ray", metavar="ADDRESS", help="By default, Ray is started here.")
    group.add_argument(
        "--storage",
        type=Path,
        metavar="DIR",
        help="Where the data and checkpoints are kept meanwhile. Every node must see it.",
    )


@dataclass(frozen=True)
class Workers:
    count: int
    address: str
    storage: Path | None

    @staticmethod
    def chosen(args: argparse.Namespace) -> "Workers | None":
        """None for training in this process."""
        if args.workers < 1:
            raise InputError(f"expected --workers from 1, found {args.workers}")
        if args.workers == 1 and args.ray is None:
            return None
        workers = Workers(args.workers, args.ray or "local", args.storage)
        if not is_local(workers.address) and args.storage is None:
            raise InputError("a cluster needs --storage DIR, a folder that all its nodes mount")
        return workers

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A temporary folder that the workers see too."""
        if self.storage is not None:
            self.storage.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="training-", dir=self.storage) as folder:
            yield Path(folder).resolve()

    def train(self, trainer: str, loop: Callable[[Path], None], folder: Path) -> Path:
        """Run `loop(folder)` on each worker. Gives the folder of the last checkpoint.

        `trainer` is a class such as "torch.TorchTrainer". The code of the loop's package is sent
        along, so the nodes need the recipe's libraries but not its folder.
        """
        # Gloo would listen on the address of the host's name.
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        with (
            patch.dict(os.environ, loopback if is_local(self.address) else {}),
            ray_session(self.address) as ray,
        ):
            library, _, name = trainer.partition(".")
            train, kind = import_module("ray.train"), import_module(f"ray.train.{library}")
            ray.cloudpickle.register_pickle_by_value(
                sys.modules[loop.__module__.rpartition(".")[0]]
            )
            cores = ray.cluster_resources().get("CPU", 0) / self.count
            share = min(int(cores), _smallest_node(ray)) or int(cores * 100) / 100
            scaling = train.ScalingConfig(
                num_workers=self.count, resources_per_worker={"CPU": share}
            )
            keeping = train.RunConfig(
                name="run",
                storage_path=str(folder),
                failure_config=train.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=train.CheckpointConfig(num_to_keep=1),
            )
            run = getattr(kind, name)(
                lambda: loop(folder), scaling_config=scaling, run_config=keeping
            )
            try:
                result = run.fit()
            except train.TrainingFailedError as error:
                raise UnavailableError(f"the workers failed: {str(error)[-1500:]}") from None
        return Path(result.checkpoint.path)


def _smallest_node(ray: Any) -> int:
    """The cores of the smallest node that has any."""
    return min(
        (int(n["Resources"]["CPU"]) for n in ray.nodes() if "CPU" in n["Resources"]), default=1
    )


def last_checkpoint() -> Path | None:
    """In a worker: the folder to go on from, after a restart."""
    import ray.train

    found = ray.train.get_checkpoint()
    return None if found is None else Path(found.path)


def report(save: Callable[[Path], object], **metrics: object) -> None:
    """In every worker, at the same point. The first one has `save` write a checkpoint's folder."""
    import ray.train

    with tempfile.TemporaryDirectory() as folder:
        first = ray.train.get_context().get_world_rank() == 0
        if first:
            save(Path(folder))
        ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder) if first else None)
