"""A short fault-injection trial. `benchmarks.faults` runs long ones."""

import sys

import pytest

from testkit.faults.site import Site, build_bundles
from testkit.faults.trial import Trial
from testkit.stores import Redis


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux to limit another process's files")
def test_no_fault_loses_what_was_acknowledged_or_serves_what_it_should_not(tmp_path):
    with Redis() as store:
        site = Site(tmp_path, tmp_path / "disk", build_bundles(tmp_path), store)
        trial = Trial(site, seed=5)
        trial.run(steps=5, longest_mishap=0.5)
    assert trial.ledger.violations == []
    assert {"kill_a_worker", "kill_all_workers", "full_disk", "paused_store"} <= trial.faults.keys()
