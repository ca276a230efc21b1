from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from shortlist.errors import InputError
from shortlist.inputs.times import TimeRules, as_seconds, moment

T = 1706707800
FILE = TimeRules("UTC", from_file=True)
HOLDERS = [list, pa.array, pd.Series, pl.Series, lambda values: pa.chunked_array([values])]


@pytest.mark.parametrize(
    "value",
    [
        *(T * 1000**n for n in range(4)),
        *(str(T * 1000**n) for n in range(4)),
        f" {T} ",
        "2024-01-31T13:30:00Z",
        "2024-01-31T19:00:00+0530",
        "2024/01/31 13:30:00 UTC",
        "Wed, 31 Jan 2024 13:30:00 GMT",
        datetime(2024, 1, 31, 13, 30, tzinfo=UTC),
    ],
)
def test_requests_and_files_read_a_time_alike(value):
    assert moment(value) == T
    for hold in HOLDERS:
        for rules in TimeRules(), FILE:
            np.testing.assert_equal(as_seconds(hold([value, None]), rules=rules), [T, np.nan])


@pytest.mark.parametrize(
    "value",
    [
        "2024-01-31 13:30",
        "31.01.2024 13:30",
        "1/31/2024 1:30 PM",
        "31 Jan 2024 13:30",
        "January 31, 2024 13:30",
        datetime(2024, 1, 31, 13, 30),
    ],
)
def test_a_time_without_a_zone_needs_one_from_the_rules(value):
    for hold in HOLDERS:
        assert as_seconds(hold([value]), rules=FILE) == T
        assert as_seconds(hold([value]), rules=TimeRules("Asia/Tokyo")) == T - 9 * 3600
        with pytest.raises(InputError, match=r"row 0, input 'time'.*no zone"):
            as_seconds(hold([value]))


def test_one_column_may_mix_spellings_and_units():
    values = [str(T), f"{T}000", "2024-01-31", "2024-01-31T13:30Z", ""]
    midnight = moment(date(2024, 1, 31), FILE)
    assert midnight == T - 13.5 * 3600
    np.testing.assert_equal(as_seconds(pa.array(values), rules=FILE), [T, T, midnight, T, np.nan])


@pytest.mark.parametrize(
    "times, rules, message",
    [
        (np.float32([T]), FILE, "float64"),
        ([True], FILE, "bool"),
        ([1e25], FILE, "future"),
        ([np.inf], TimeRules(), "future"),
        ([T * 1000], TimeRules(unit="s"), "--time-unit"),
        (np.zeros((1, 2)), FILE, "list"),
        (["01/02/2024 00:00Z"], TimeRules(), "day or the month"),
        ([20240131], FILE, "looks like a date"),
        (["2024-01-31"], TimeRules("Mars/Olympus"), "time zone"),
    ],
)
def test_what_is_not_clearly_a_time_is_refused(times, rules, message):
    with pytest.raises(InputError, match=message):
        as_seconds(times, rules=rules)


def test_a_stated_unit_or_pattern_settles_a_number():
    assert as_seconds(np.array([20240131]), rules=TimeRules("UTC", "%Y%m%d")) == T - 13.5 * 3600
    assert as_seconds(np.array([1500]), rules=TimeRules(unit="ms")) == 1.5
