"""`shortlist score` against the scripts that it replaces, as whole processes on the same cores.

Each rival reads the file, scores it, and writes it again with a score column: either all of the
columns, or only the id. The peers are in batch_peers.py.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import check, report
from shortlist.files import NUMBER, open_table
from testkit.workloads import WORK, catboost_model, documents

SHORTLIST = [sys.executable, "-m", "shortlist"]
PEERS = [sys.executable, "-m", "benchmarks.batch_peers"]
ROW_GROUP = 1 << 20
"""What pyarrow writes unless told otherwise."""

# A child's peak memory starts at its parent's, so a small process stands between the two.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


def candidates(rows: int, suffix: str) -> Path:
    """Generated once, with each writer's default settings."""
    path = WORK / f"candidates-{rows}{suffix}"
    if path.exists():
        return path
    partial, writer = path.with_suffix(".partial"), None
    for start in range(0, rows, ROW_GROUP):
        x = documents(min(ROW_GROUP, rows - start), seed=start + 1)
        columns = {f"f{index}": column for index, column in enumerate(x.T)}
        table = pa.table({"id": np.arange(start, start + len(x)), **columns})
        kind = pq.ParquetWriter if suffix == ".parquet" else pyarrow.csv.CSVWriter
        writer = writer or kind(partial, table.schema)
        writer.write_table(table)
    writer.close()
    os.sync()
    return partial.rename(path)


def run(command: list[object]) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    seconds, peak = subprocess.run(launch, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def compare(model: Path, rows: int, case: str, rounds: int, alone: bool) -> list[dict[str, object]]:
    kind, target, columns = case.split(":")
    source, output = candidates(rows, f".{kind}"), WORK / f"scored.{target}"
    keep = ["--keep", "id"] if columns == "id" else []
    rivals = {"shortlist": [*SHORTLIST, "score", model, source, "-o", output, *keep]}
    if not alone:
        for way in "whole", "streamed":
            rivals[f"polars + CatBoost, {way}"] = [*PEERS, model, source, output, columns, way]
    with source.open("rb") as file:  # So that the first rival does not pay for the disk.
        while file.read(1 << 24):
            pass
    runs, scores = {name: [] for name in rivals}, {}
    for _ in range(rounds):
        for name, command in rivals.items():
            runs[name].append(run(command))
            if name not in scores:
                scores[name] = open_table(output).read({"score": NUMBER})["score"].to_numpy()
                check(scores["shortlist"], scores[name])
            output.unlink()
    seconds = {name: statistics.median(s for s, _ in results) for name, results in runs.items()}
    return [
        {
            "job": f"{kind} to {target}, {columns} columns",
            "rows": rows,
            "rival": name,
            "seconds": seconds[name],
            "times shortlist's": seconds[name] / seconds["shortlist"],
            "peak MB": max(peak for _, peak in runs[name]),
        }
        for name in rivals
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cases",
        default="parquet:parquet:all,parquet:parquet:id,csv:csv:id,csv:parquet:all",
        help="each as INPUT:OUTPUT:COLUMNS",
    )
    parser.add_argument(
        "--tenfold", action="store_true", help="also Shortlist on ten times the rows"
    )
    parser.add_argument("--quick", action="store_true", help="a small model and few rows")
    arguments = parser.parse_args()
    rows = 5_000 if arguments.quick else arguments.rows
    model = catboost_model(trees=20) if arguments.quick else catboost_model()
    cases, results = arguments.cases.split(","), []
    for case in cases:
        results += compare(model, rows, case, arguments.rounds, alone=False)
    if arguments.tenfold:
        results += compare(model, 10 * rows, cases[0], 1, alone=True)
    starts = [run([*SHORTLIST, "--help"])[0] for _ in range(5)]
    results.append({"job": "--help", "rival": "shortlist", "seconds": statistics.median(starts)})
    report("batch", results)


if __name__ == "__main__":
    main()
