"""Reads a folder laid out as KuaiRand is. To use your own logs, rewrite this file.

Categories stay raw 64-bit ids: the networks hash them. Text becomes an id through `as_codes`, as
it does in Shortlist's live features, and an empty cell is a category of its own.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.features.state.keys import as_codes
from shortlist.files import NUMBER, TEXT, Options, open_table
from shortlist.inputs.columns import from_arrow

from .dataset import ANONYMOUS, Columns

ID, VECTOR = pa.int64(), pa.list_(NUMBER)
LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
LOG, USERS, VIDEOS = "log*", "user_features*", "video_features_basic*"

IMPRESSION = dict.fromkeys(["time_ms", "user_id", "video_id", "tab"], ID)
FEEDBACK = {"click": "is_click", "long_view": "long_view", "like": "is_like"}
FEEDBACK |= {"shared": "is_forward", "watched": "play_time_ms", "duration": "duration_ms"}

USER_NUMBERS = ("follow_user_num", "fans_user_num", "friend_user_num", "register_days")
USER_TRAITS = dict.fromkeys(["user_active_degree", *(f"{n}_range" for n in USER_NUMBERS)], TEXT)
USER_TRAITS |= dict.fromkeys(["is_live_streamer", "is_video_author"], NUMBER)
USER_TRAITS |= {f"onehot_feat{n}": NUMBER for n in range(18)}

VIDEO_NUMBERS = ("video_duration", "server_width", "server_height")
VIDEO_TRAITS = {"video_type": TEXT, "upload_type": TEXT, "music_id": ID, "music_type": NUMBER}


def read_log(folder: Path) -> Columns:
    """One row for each impression, in time order. Of its copies, the strongest feedback counts."""
    numbers = dict.fromkeys(FEEDBACK.values(), NUMBER)
    log = _read(folder / LOG, IMPRESSION, numbers)
    log = log.group_by(list(IMPRESSION)).aggregate([(name, "max") for name in numbers])
    log = log.sort_by([(name, "ascending") for name in IMPRESSION])
    feedback = {
        name: np.nan_to_num(log[f"{column}_max"].to_numpy()) for name, column in FEEDBACK.items()
    }
    return {
        "time": log["time_ms"].to_numpy() / 1000,
        "user_id": log["user_id"].to_numpy(),
        "item_id": log["video_id"].to_numpy(),
        "tab": log["tab"].to_numpy(),
        "watch_time": feedback.pop("watched") / 1000,
        "duration": feedback.pop("duration") / 1000,
    } | {name: flags > 0 for name, flags in feedback.items()}


def read_users(folder: Path, seen: np.ndarray) -> Columns:
    types = USER_TRAITS | dict.fromkeys(USER_NUMBERS, NUMBER)
    ids, users = _profiles(folder / USERS, "user_id", types, np.append(seen, ANONYMOUS))
    return {
        "user_id": ids,
        "user_traits": np.column_stack([_codes(users[name], name) for name in USER_TRAITS]),
        "user_numbers": np.column_stack([_squashed(users[name]) for name in USER_NUMBERS]),
    }


def read_items(folder: Path, seen: np.ndarray) -> Columns:
    types = VIDEO_TRAITS | dict.fromkeys(VIDEO_NUMBERS, NUMBER) | {"author_id": ID, "tag": TEXT}
    ids, videos = _profiles(folder / VIDEOS, "video_id", types, seen)
    seconds = np.nan_to_num(videos["video_duration"].to_numpy()).clip(0) / 1000
    return {
        "item_id": ids,
        "author_id": _codes(videos["author_id"], "author_id"),
        "tag": _codes(pc.list_element(pc.split_pattern(videos["tag"], ","), 0), "tag"),
        "duration_band": np.log2(1 + seconds).astype(np.int64),
        "item_traits": np.column_stack([_codes(videos[name], name) for name in VIDEO_TRAITS]),
        "item_numbers": np.column_stack([_squashed(videos[name]) for name in VIDEO_NUMBERS]),
    }


def list_column(path: Path, required: bool) -> str | None:
    schema = open_table(path, Options(expect=("video_id",))).schema
    names = [field.name for field in schema if isinstance(field.type, LISTS)]
    if required and not names:
        raise InputError(f"{path}: expected a list column, found none; name one with --content")
    return next(iter(names), None)


def read_content(path: Path, column: str, ids: np.ndarray) -> np.ndarray:
    """A unit vector for each of the ids, or zeros for one that has none."""
    table = _read(path, {"video_id": ID}, {column: VECTOR})
    vectors = table[column].take(_last_rows(table["video_id"], ids))
    lengths = pc.list_value_length(vectors).drop_null().unique().to_pylist()
    if len(lengths) != 1 or not lengths[0]:
        raise InputError(f"{path}: expected vectors of one length in {column!r}, found {lengths}")
    content = np.zeros((len(ids), lengths[0]), np.float32)
    content[vectors.is_valid().to_numpy()] = np.nan_to_num(from_arrow(vectors.drop_null()))
    return content / np.linalg.norm(content, axis=1, keepdims=True).clip(1e-12)


def _read(
    path: Path, keys: Mapping[str, pa.DataType], others: Mapping[str, pa.DataType]
) -> pa.Table:
    types = {**keys, **others}
    table = open_table(path, Options(expect=tuple(types)))
    found = table.read({table.require(name): kind for name, kind in types.items()})
    found = found.rename_columns(list(types))
    if not len(found):
        raise InputError(f"{path}: expected at least one row, found none")
    for name in keys:
        if empty := found[name].null_count:
            raise InputError(f"{path}: expected {name!r} in every row, found {empty} without it")
    return found


def _profiles(
    path: Path, key: str, types: Mapping[str, pa.DataType], seen: np.ndarray
) -> tuple[np.ndarray, pa.Table]:
    """A row for each id of the file or the log. An id that only the log has gets empty cells."""
    table = _read(path, {key: ID}, types)
    ids = np.union1d(table[key].to_numpy(), seen)
    return ids, table.take(_last_rows(table[key], ids))


def _last_rows(keys: pa.ChunkedArray, ids: np.ndarray) -> pa.Array:
    return pc.subtract(len(keys) - 1, pc.index_in(ids, keys.combine_chunks()[::-1]))


def _codes(column: pa.ChunkedArray, name: str) -> np.ndarray:
    # Through text, because integers with gaps would become floats and lose their last digits.
    return as_codes(from_arrow(column if column.type == NUMBER else column.cast(TEXT)), name)


def _squashed(column: pa.ChunkedArray) -> np.ndarray:
    """Logarithms of counts and sizes, near 1. They need no statistics of the training data."""
    return (np.log1p(np.nan_to_num(column.to_numpy()).clip(0)) / 8).astype(np.float32)
