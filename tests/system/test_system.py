import subprocess
import sys

import pytest

from shortlist.system.atomic import replacing
from shortlist.system.cores import quota_cores

KILLED_WRITER = """
import os, pathlib, sys
from shortlist.system.atomic import replacing
with replacing(pathlib.Path(sys.argv[1])) as path:
    path.write_text("half")
    os._exit(1)
"""


@pytest.mark.parametrize(
    "membership, files, cores",
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/gone", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "10"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, None),
    ],
)
def test_the_tightest_quota_counts(tmp_path, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota_cores(tmp_path, tmp_path / "membership") == cores


def test_a_killed_writer_changes_nothing_and_is_cleaned_up_after(tmp_path):
    target = tmp_path / "out[1].txt"
    target.write_text("old")
    subprocess.run([sys.executable, "-c", KILLED_WRITER, target], check=False)
    assert target.read_text() == "old" and len(list(tmp_path.iterdir())) == 2
    with replacing(target) as slow:
        slow.write_text("slow")
        with replacing(target) as quick:
            quick.write_text("quick")
    assert target.read_text() == "slow" and list(tmp_path.iterdir()) == [target]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write(name, fails=False):
        with replacing(tmp_path / "folder") as path:
            (path / name).mkdir(parents=True)
            if fails:
                raise KeyError

    write("first")
    write("second")
    with pytest.raises(KeyError):
        write("third", fails=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "second"]
