"""The admission rule by itself, with the test as the clock."""

import asyncio
from pathlib import Path
from time import monotonic

import pytest

from shortlist.errors import OverloadedError
from shortlist.server.admission.gate import Gate
from shortlist.server.admission.tickets import Backlog, Sender
from shortlist.server.admission.timed import Timed
from shortlist.server.settings import Settings


def on_loop(test):
    def run():
        asyncio.run(test())

    return run


def fill(gate, left, sender=None):
    """Tickets for as many requests as are admitted at one moment."""
    now, tickets = monotonic(), []
    while ticket := gate.admit(sender or Sender(), now, left and now + left):
        tickets.append(ticket)
    return tickets


@on_loop
async def test_a_request_waits_for_at_most_half_of_its_time():
    gate = Gate(Settings(Path()))
    gate.pace = 0.001
    hurried = fill(gate, 0.0401)
    assert len(hurried) == 21
    assert len(hurried + fill(gate, None)) == 501
    for ticket in hurried[:5]:
        gate.release(ticket)
    assert not fill(gate, 0.04) and len(fill(gate, 60)) == 5


@on_loop
async def test_after_many_refusals_the_queue_is_kept_short_for_a_while():
    gate, now = Gate(Settings(Path(), max_queue=20)), monotonic()
    gate.pace, tickets = 0.002, fill(gate, None)
    for ticket in tickets[:10]:
        gate.wait_for_turn(lambda: None)
        gate.release(ticket)
    assert not gate.refuses(Sender(), now, None)
    assert all(gate.refuses(Sender(), now, now + 1e-4) for _ in range(50))
    assert gate.refuses(Sender(), now, None)
    assert not gate.refuses(Sender(), now + 3, None)


@on_loop
async def test_long_work_holds_back_only_the_senders_of_long_work():
    gate, heavy, backlog = Gate(Settings(Path())), Sender(), Backlog()
    for _ in range(3):
        ticket = gate.admit(heavy, monotonic(), None)
        ticket.worked, ticket.backlog = True, backlog
        gate.release(ticket)
    backlog.length, backlog.seconds = 6, 3.0
    assert len(fill(gate, None, heavy)) == 5
    assert len(fill(gate, None)) == 1024 - 5


@on_loop
async def test_callers_that_give_up_shorten_the_queue_for_those_without_a_deadline():
    gate = Gate(Settings(Path()))
    gate.learn_patience(0.1)
    assert gate.longest_wait(monotonic(), None) == 0.5
    for _ in range(5):
        gate.learn_patience(0.1)
    assert gate.longest_wait(monotonic(), None) == pytest.approx(0.05, rel=0.5)
    assert gate.longest_wait(monotonic() + 60, None) == 0.5


@on_loop
async def test_a_lone_request_may_pass_the_byte_budget():
    gate = Gate(Settings(Path(), max_queue_bytes=1000, max_queue=2))
    first, second = fill(gate, None)
    first.received = 5000
    gate.reserve(first, 5000)
    with pytest.raises(OverloadedError):
        gate.reserve(second, 10)
    gate.release(first)
    gate.reserve(second, 10)


@on_loop
async def test_the_loop_serves_in_order_and_in_rounds_with_other_work_between():
    gate, order = Gate(Settings(Path(), max_queue=7)), []

    def serve(number):
        order.append(number)
        gate.spend(0.0011)
        return 0.0

    async def other_work():
        while 6 not in order:
            order.append("other")
            await asyncio.sleep(0)

    for number, ticket in enumerate(fill(gate, None)):
        if gate.has_turn(ticket):
            serve(number)
        else:
            gate.wait_for_turn(lambda number=number: serve(number))
    await other_work()
    assert order == [0, 1, "other", 2, 3, "other", 4, 5, "other", 6]


@on_loop
async def test_a_coroutine_begun_outside_a_task_finishes_or_is_cancelled_in_one():
    async def double(future):
        return 2 * await future

    def begin(future):
        work = double(future)
        return asyncio.create_task(Timed(work, lambda _: None, (work.send(None),)))

    answered, abandoned = asyncio.Future(), asyncio.Future()
    first, second = begin(answered), begin(abandoned)
    answered.set_result(21)
    second.cancel()
    await asyncio.wait([first, second])
    assert first.result() == 42 and second.cancelled() and abandoned.cancelled()
