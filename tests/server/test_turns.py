import asyncio
import os
import sys

import pytest

from shortlist.server.admission import turns


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the policy")
def test_threads_take_turns_only_while_the_core_is_full(monkeypatch):
    async def follows(clock, policy):
        monkeypatch.setattr(turns, "process_time", clock)
        while os.sched_getscheduler(0) != policy:
            await asyncio.sleep(0.01)

    async def run():
        task = asyncio.create_task(turns.take_turns_when_busy())
        await asyncio.wait_for(follows(turns.monotonic, os.SCHED_BATCH), 30)
        await asyncio.wait_for(follows(lambda: 0.0, os.SCHED_OTHER), 30)
        assert task.cancel()

    if os.sched_getscheduler(0) != os.SCHED_OTHER:
        pytest.skip("the tests were started with another policy")
    asyncio.run(run())
