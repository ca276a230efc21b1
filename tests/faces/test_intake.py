import asyncio

from shortlist.errors import OverloadedError
from shortlist.server.http.bodies import Intake

LARGE = 8 << 20


def test_the_loop_answers_others_between_large_bodies_and_bounds_those_that_wait():
    order = []

    async def parse(intake):
        await intake.wait_to_parse(LARGE)
        order.append("body")
        asyncio.get_running_loop().call_later(0, order.append, "probe")

    async def send_three():
        intake = Intake(LARGE, 2 * LARGE)
        return await asyncio.gather(*(parse(intake) for _ in range(3)), return_exceptions=True)

    assert isinstance(asyncio.run(send_three())[2], OverloadedError)
    assert order[:3] == ["body", "probe", "body"]
