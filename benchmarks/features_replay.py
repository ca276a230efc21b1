"""The time and peak memory of `shortlist replay` on copies of the KuaiRand log.

    python -m benchmarks.features_replay DATA/kuairand/log.parquet [--copies 1,10]

Each copy has users of its own, and the same videos and times.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.batch import run
from benchmarks.harness import report
from testkit.workloads import WORK

FEATURES = """
session.viewed = {action = "view", length = 50}
session.feedback = {action = "view", length = 50, value = "code"}
session.liked = {action = "like", length = 20}
counter.item_views_7d = {action = "view", by = "item", window = "7d"}
counter.item_clicks_1h = {action = "click", by = "item", window = "1h"}
counter.user_watch_1d = {action = "view", by = "user", window = "1d", sum = "watch_time"}
counter.user_item_7d = {action = "view", by = ["user", "item"], window = "7d"}
counter.all_views_1h = {action = "view", by = [], window = "1h"}
"""
MAPPING = (
    "--column item=video_id --column time=time_ms --column watch_time=play_time_ms "
    "--action view --action click=is_click --action like=is_like"
)


def measure(log, copies, folder):
    users, place = log["user_id"].cast("int64"), log.schema.get_field_index("user_id")
    log = log.set_column(place, "user_id", users)
    with pq.ParquetWriter(folder / "log.parquet", log.schema) as file:
        for copy in range(copies):
            file.write(log.set_column(place, "user_id", pc.add(users, copy * 10**6)))
    words = "replay", folder, folder / "log.parquet", "-o", folder / "rows.parquet"
    seconds, peak = run([sys.executable, "-m", "shortlist", *words, *MAPPING.split()])
    rows = pq.read_metadata(folder / "rows.parquet").num_rows
    assert rows == copies * log.num_rows
    return {"rows": rows, "seconds": seconds, "peak MB": peak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--copies", default="1,10")
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        Path(folder, "features.toml").write_text(FEATURES)
        log, counts = pq.read_table(options.log), map(int, options.copies.split(","))
        report("features_replay", [measure(log, count, Path(folder)) for count in counts])


if __name__ == "__main__":
    main()
