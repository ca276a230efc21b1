import time
from datetime import datetime

import numpy as np
import pytest

from shortlist.errors import InputError, TooLargeError
from shortlist.features.declarations import declare
from shortlist.features.events.checking import read_events
from shortlist.features.events.frames import MAX_EVENTS, event_frame
from shortlist.features.serving.messages import write_events
from shortlist.features.state.keys import ABSENT, as_codes, code_of
from shortlist.inputs.columns import as_column

DECLARED = declare("""
session.seen = {action = "view", length = 5}
counter.spent = {action = "buy", by = "shop", window = "1d", sum = "price"}
""")
GOOD = {"id": "a", "time": 1650000000, "user": 1, "item": 2, "action": "buy"}


def read(events):
    return read_events(event_frame(events), DECLARED)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"time": time.time() + 86400}, "row 1.*future"),
        ({"time": None}, "row 1.*'time'.*none"),
        ({"time": -1}, "row 1.*'time'"),
        ({"time": "yesterday"}, "row 1.*'yesterday'"),
        ({"time": datetime(2022, 1, 1)}, "row 1.*no zone"),
        ({"id": None}, "row 1.*'id'"),
        ({"id": "x" * 300}, "row 1.*256 bytes"),
        ({"user": None}, "row 1.*'user'"),
        ({"user": 1.5}, "row 1.*float 1.5"),
        ({"user": [1]}, "'user'"),
        ({"item": "x" * 300}, "row 1.*256"),
        ({"action": ""}, "row 1.*'action'"),
        ({"price": "cheap"}, "row 1.*'price'.*'cheap'"),
        ({"price": float("inf")}, "row 1.*'price'"),
        ({"price": 10**400}, "'price'"),
        ({"shop": {"a": 1}}, "'shop'"),
        ({"fields": 3}, "row 1.*'fields'"),
    ],
)
def test_a_bad_event_is_named(change, reason):
    with pytest.raises(InputError, match=reason):
        read([GOOD, GOOD | change])


def test_what_is_no_batch_is_refused():
    for events in [GOOD, 3], "events", [{"id": "a"}], np.zeros((2, 5)), None:
        with pytest.raises(InputError):
            read(events)
    with pytest.raises(TooLargeError):
        write_events({"time": np.zeros(MAX_EVENTS + 1)})


def test_spellings_of_one_value_agree():
    long = 2**62 + 1
    events = read(
        [
            GOOD | {"shop": long, "liked": True, "note": object()},
            GOOD | {"shop": str(long), "liked": 0.0, "time": "2022-04-15T07:20:00+02:00"},
            GOOD | {"time": 1650000000000, "user": "1", "item": "02", "action": "Buy"},
        ]
    )
    assert events.codes["shop"].tolist() == [long, long, ABSENT]
    assert events.of("buy").all()
    assert events.codes["user"].tolist() == [1, 1, 1]
    assert events.amounts["liked"].tolist() == [1, 0, 0]
    assert (events.times == 1650000000).all()
    assert list(events.texts.values()) == ["02"]


@pytest.mark.parametrize(
    ("toml", "reason"),
    [
        ("[session.a", "expected TOML"),
        ("[sessions.a]", "sessions: no such key"),
        ('session.a = {action = "x", lenght = 3}', "session.a.lenght: no such key"),
        ('session.a = {action = "x", length = 0}', "session.a.length"),
        ('counter.a = {action = "x", by = "item", window = 60}', "window: expected a duration"),
        ('counter.a = {action = "x", by = "item", window = "31d"}', '"1m" to "30d"'),
        ('counter.a = {action = "x", by = "time", window = "1d"}', "cannot count by"),
        ('rate.r = {numerator = "a", denominator = "b"}', "rate.r: expected one of the counters"),
        ('session.a = {action = "x", length = 1}\nsession.A = {action = "y", length = 1}', "twice"),
    ],
)
def test_a_bad_declaration_is_named(toml, reason):
    with pytest.raises(InputError, match=f"features.toml: .*{reason}"):
        declare(toml)


def test_a_counter_by_item_id_counts_events_that_say_item():
    declared = declare('counter.c = {action = "buy", by = ["item_id", "user_id"], window = "1d"}')
    counter = declared.counter["c"]
    assert counter.by == ("user", "item")
    assert read_events(event_frame([GOOD]), declared).counted(counter)[0].tolist() == [0]


def test_a_value_has_one_code_alone_and_in_a_column():
    odd = ["", "-0", "007", "+7", "7.0", " 7", "1_0", "\u0667", "é", None, "x" * 30, "-"]
    ends = [str(sign * 2**bits + step) for sign in (1, -1) for bits in (63, 64) for step in (-1, 0)]
    values, texts = [*odd, *ends, *map(str, range(-40, 40))], {}
    codes = as_codes(as_column(values), "item", texts).tolist()
    assert codes == list(map(code_of, values))
    assert codes[-80:] == list(range(-40, 40))
    assert {*odd, *ends} - {*texts.values()} == {"", None, str(2**63 - 1)}
    large = np.arange(100, dtype=np.uint64) + np.uint64(2**63 - 50)
    assert as_codes(large, "item").tolist() == [code_of(str(number)) for number in large]
