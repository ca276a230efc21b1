import numpy as np
import pyarrow as pa
from clickhouse_cityhash.cityhash import CityHash64

from shortlist.runtime.kernels.hashing import hash_text
from shortlist.runtime.kernels.slots import build_slots, find_rows


def test_text_of_every_length_hashes_like_cityhash():
    rng = np.random.default_rng(0)
    texts = [
        "".join(rng.choice(list(letters), n)) for n in range(300) for letters in ("abc", "aé語")
    ]
    column = pa.array(["cut off", *texts], pa.large_string())[1:]
    assert hash_text(column).tolist() == [CityHash64(text.encode()) for text in texts]


def test_slots_find_every_key_and_no_other():
    keys = np.random.default_rng(0).integers(0, 2**64, 20_000, np.uint64)
    keys[:3] = 0, 2**64 - 1, 2**63
    slots = build_slots(keys[:10_000])
    assert find_rows(slots, keys).tolist() == [*range(10_000), *[-1] * 10_000]


def test_the_first_of_equal_keys_keeps_its_row():
    assert find_rows(build_slots(np.array([5, 7, 5])), np.array([5, 7, 0])).tolist() == [0, 1, -1]


def test_a_search_ends_in_a_table_with_no_empty_slot():
    assert find_rows(np.ones((8, 2), np.uint64), np.array([2])).tolist() == [-1]
