"""Sends malformed requests to every face of a real server. Each must get a clear client error.

python -m benchmarks.malformed [--quick]
"""

import argparse
import tempfile
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import psutil

import shortlist
from benchmarks.harness import check, report
from testkit import faces, malformed
from testkit.servers import serve
from testkit.workloads import documents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="300 requests instead of 10,000")
    count = 300 if parser.parse_args().quick else 10_000
    changed = [case for case in malformed.cases(count, seed=2) if not case.surely_bad]
    cases = sorted([*malformed.cases(count, seed=1, only_bad=True), *changed], key=lambda c: c.face)
    rows, faults = [], []
    with tempfile.TemporaryDirectory() as folder:
        ranker = _ranker(Path(folder, "ranker.cbm"))
        faces.build_repository(Path(folder, "repository"), ranker)
        with serve(Path(folder, "repository")) as server:
            for face, group in groupby(cases, lambda case: case.face):
                sent = list(group)
                found = malformed.faults(server, sent)
                faults += found
                megabytes = psutil.Process(server.pid).memory_info().rss >> 20
                rows.append(
                    {"face": face, "sent": len(sent), "faults": len(found), "MB": megabytes}
                )
            with shortlist.Client(server.address) as client:
                check(client.score("ranker", ranker.x), ranker.scores)
            faults += [line for line in server.log().splitlines() if "Traceback" in line]
    report("malformed", rows)
    if faults:
        raise SystemExit("\n".join(faults[:20]))


def _ranker(path: Path) -> SimpleNamespace:
    x = documents(400, malformed.WIDTH)
    model = faces.train(x, x.sum(axis=1), malformed.NAMES)
    model.save_model(path)
    return SimpleNamespace(path=path, names=malformed.NAMES, x=x, scores=model.predict(x))


if __name__ == "__main__":
    main()
