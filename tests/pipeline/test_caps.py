from hypothesis import given
from hypothesis import strategies as st

from shortlist.pipeline.caps import cap_in_window, cap_overall

BRANDS = st.lists(st.sampled_from(["a", "a", "a", "b", "b", "c", None]), max_size=40)


@given(BRANDS, st.integers(1, 3))
def test_the_rest_of_a_brand_moves_behind_all_that_pass(brands, most):
    over = [r for r, brand in enumerate(brands) if brand and brands[:r].count(brand) >= most]
    rows, moved = range(len(brands)), set()
    order = list(cap_overall(iter(rows), brands.__getitem__, most, (), moved))
    assert order == [row for row in rows if row not in over] + over
    assert moved == set(over)


@given(BRANDS, st.integers(1, 3), st.integers(1, 5), st.integers(0, 3))
def test_each_place_takes_the_best_that_fits_the_window(brands, most, spare, pins):
    window, rest, expected = most + spare, list(range(len(brands))), []

    def fits(row):
        recent = [brands[earlier] for earlier in expected[1 - window :]]
        return row < pins or brands[row] is None or recent.count(brands[row]) < most

    while (best := next(filter(fits, rest), None)) is not None:
        expected.append(best)
        rest.remove(best)
    rows = iter(range(len(brands)))
    order = cap_in_window(rows, brands.__getitem__, most, window, range(pins), set())
    assert list(order) == expected + rest
