"""Turns a log and profiles into events and point-in-time training rows."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.features.declarations import FEATURES_FILE
from shortlist.features.history import replay
from shortlist.recipes.scripts import run_script

if __name__ == "__main__":
    run_script(__file__)

from . import kuairand
from .dataset import TASKS, Columns, take, write_columns
from .generate import generate
from .params import HERE, Params, command_line, read_params

ACTIONS = ("view", *TASKS)


def prepare(
    data: Path | None,
    out: Path,
    params: Params,
    content: str | None = None,
    content_file: Path | None = None,
) -> None:
    if data is None:
        generate(data := out / "generated")
    log = kuairand.read_log(data)
    users = kuairand.read_users(data, log["user_id"])
    items = read_items(data, log["item_id"], content, content_file)

    events = events_of(log)
    rows = {name: log[name] for name in ("time", "user_id", "item_id", "tab", *TASKS)}
    hours = (log["time"] / 3600 + params.utc_offset_hours).astype(np.int64)
    rows["day"], rows["hour"] = np.divmod(hours, 24)
    rows |= replay(HERE / FEATURES_FILE, events, rows, items=items)

    for name, table in {"users": users, "items": items, "events": events, "rows": rows}.items():
        write_columns(out / f"{name}.parquet", table)
    shutil.copyfile(HERE / FEATURES_FILE, out / FEATURES_FILE)
    print(f"{out}: {len(hours):,} impressions and {len(events['time']):,} events")


def read_items(
    data: Path, seen: np.ndarray, content: str | None, content_file: Path | None
) -> Columns:
    """The profiles as the networks take them, with their content vectors if there are any."""
    items = kuairand.read_items(data, seen)
    source = content_file or data / kuairand.VIDEOS
    if content := content or kuairand.list_column(source, required=content_file is not None):
        items["content"] = kuairand.read_content(source, content, items["item_id"])
    return items


def events_of(log: Columns) -> Columns:
    """An event is dated when the watching ends: until then, nobody knows how it went."""
    rows, actions = np.column_stack([np.ones(len(log["time"])), *map(log.get, TASKS)]).nonzero()
    plays = np.ceil(log["watch_time"] / np.where(log["duration"] > 0, log["duration"], np.inf))
    fields = {
        "time": log["time"] + log["watch_time"],
        "user": log["user_id"],
        "item": log["item_id"],
        "watch_time": log["watch_time"],
        "plays": plays,
        "finished": (log["duration"] > 0) & (log["watch_time"] >= log["duration"]),
        "liked": log["like"],
        "shared": log["shared"],
    }
    return take(fields, rows) | {"action": pa.array(ACTIONS).take(actions)}


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=lambda text: Path(text) if text else None,
        metavar="DIR",
        help="KuaiRand's files. By default, generated data.",
    )
    add_content_options(parser)


def add_content_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--content", metavar="COLUMN", help="By default, the first list column.")
    parser.add_argument(
        "--content-file",
        type=Path,
        metavar="FILE",
        help="Content vectors by video_id. By default, the table of videos.",
    )


def main() -> None:
    parser = command_line(__doc__)
    add_data_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    prepare(args.data, args.out, read_params(args.params), args.content, args.content_file)
