"""Things that go wrong for a while. Each is undone when its block ends."""

import os
import resource
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import psutil

from testkit.faults.site import REMOVAL_SECONDS, Site
from testkit.servers import family, wait_for

_SMALL_DISK_BYTES = 1 << 30
_NEVER_PUBLISHED = "99999"


@contextmanager
def empty_repository(site: Site, _: Random) -> Iterator[None]:
    with _moved_away(site.repository):
        site.repository.mkdir()
        yield
        site.repository.rmdir()


@contextmanager
def missing_repository(site: Site, _: Random) -> Iterator[None]:
    with _moved_away(site.repository):
        yield


@contextmanager
def something_missing_for_a_moment(site: Site, rng: Random) -> Iterator[None]:
    with _moved_away(rng.choice(sorted(site.model.glob("[!.]*"), reverse=True)[:2])):
        time.sleep(REMOVAL_SECONDS / 10)
    yield


@contextmanager
def broken_routing(site: Site, rng: Random) -> Iterator[None]:
    text = site.routing.read_text()
    site.routing.write_text(rng.choice(["", "\0" * 8, "default = ", "defualt = 1", "default = 0"]))
    yield
    site.routing.write_text(text)


@contextmanager
def damaged_versions(site: Site, _: Random) -> Iterator[None]:
    files = {file: file.read_bytes() for file in site.model.glob("*/manifest.json")}
    for file, data in files.items():
        file.write_bytes(data[:50])
    yield
    for file, data in files.items():
        file.write_bytes(data)


@contextmanager
def half_copied_version(site: Site, _: Random) -> Iterator[None]:
    (folder := site.model / _NEVER_PUBLISHED).mkdir()
    shutil.copy(min(site.model.glob("*/manifest.json")), folder)
    yield
    shutil.rmtree(folder)


@contextmanager
def reordered_version(site: Site, _: Random) -> Iterator[None]:
    folder = site.publish(_NEVER_PUBLISHED, "reordered")
    yield
    shutil.rmtree(folder)


@contextmanager
def another_model_compiling(site: Site, _: Random) -> Iterator[None]:
    (folder := site.repository / "other/1").mkdir(parents=True)
    shutil.copy(site.bundles["source"], folder)
    yield
    shutil.rmtree(folder.parent)


@contextmanager
def full_disk(site: Site, _: Random) -> Iterator[None]:
    """A small file system is really filled. On any other, no file may be written to."""
    if shutil.disk_usage(site.disk).total > _SMALL_DISK_BYTES:
        _limit_files(site, 0)
        yield
        _limit_files(site, resource.RLIM_INFINITY)
        return
    with suppress(OSError), (site.disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(1 << 20)):
            pass
    yield
    (site.disk / "filler").unlink()


@contextmanager
def paused_store(site: Site, _: Random) -> Iterator[None]:
    os.kill(site.store.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(site.store.process.pid, signal.SIGCONT)


@contextmanager
def cleaned_temporary_folder(site: Site, rng: Random) -> Iterator[None]:
    """All of it, or some of its files, as a cleaner that goes by age would."""
    if rng.random() < 0.5:
        for folder in site.temporary.iterdir():
            shutil.rmtree(folder, ignore_errors=True)
    for parent, _, names in os.walk(site.temporary):
        for name in names[::2]:
            Path(parent, name).unlink(missing_ok=True)
    yield


OF_THE_REPOSITORY = (
    empty_repository,
    missing_repository,
    something_missing_for_a_moment,
    broken_routing,
    damaged_versions,
    half_copied_version,
    reordered_version,
    another_model_compiling,
)
OF_THE_MACHINE = (full_disk, cleaned_temporary_folder, paused_store)


@contextmanager
def _moved_away(path: Path) -> Iterator[None]:
    away = path.rename(path.with_name(".away"))
    yield
    away.rename(path)


def _limit_files(site: Site, size: int) -> None:
    def limited(process: psutil.Process) -> bool:
        with suppress(ProcessLookupError):
            limits = size, resource.RLIM_INFINITY
            return resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits) == limits
        return True

    # Until no process is left that was started meanwhile with the other limit.
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: all(list(map(limited, family(site.server.pid)))))
