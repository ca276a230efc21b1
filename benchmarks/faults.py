"""The long fault-injection trial: `python -m benchmarks.faults --seeds 1 2 3 --steps 40`.

Even seeds keep the state in a folder, and odd ones in Valkey. The exit status is 1 if the server
broke a promise. To fill a real disk, give `--disk` a file system of under 1 GB.
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from testkit.faults.site import Site, build_bundles
from testkit.faults.trial import Trial
from testkit.stores import Redis


def run(seed: int, steps: int, bundles: dict[object, Path], disk: Path | None) -> Trial:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        written = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk)))
        site = Site(folder, written, bundles, stack.enter_context(Redis()) if seed % 2 else None)
        trial = Trial(site, seed, lambda line: print(line, file=sys.stderr))
        try:
            trial.run(steps)
        except Exception as error:
            trial.ledger.expect(False, f"the trial could not go on: {error!r}")
        if trial.ledger.violations:
            with tempfile.NamedTemporaryFile("w", suffix=".log", delete=False) as kept:
                kept.writelines(site.server_logs)
            print(f"The servers' logs are in {kept.name}")
    return trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--disk", type=Path, help="For the state, the logs and TMPDIR.")
    options, faults, broken = parser.parse_args(), Counter[str](), False
    with tempfile.TemporaryDirectory() as folder:
        bundles = build_bundles(Path(folder))
        for seed in options.seeds:
            trial = run(seed, options.steps, bundles, options.disk)
            faults, violations = faults + trial.faults, trial.ledger.violations
            print(f"seed {seed}: {len(violations)} violations, {dict(trial.traffic.tally)}")
            print(*(violations[:5] + violations[5:][-5:]), sep="\n", flush=True)
            broken |= bool(violations)
    print(dict(faults.most_common()))
    sys.exit(broken)


if __name__ == "__main__":
    main()
