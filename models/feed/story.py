"""The whole loop: train, serve, ingest, rank by ids, record a like, then learn one more day."""

import subprocess
import time
from pathlib import Path

import numpy as np

import shortlist
from shortlist.errors import InputError, UnavailableError
from shortlist.recipes.scripts import run_script
from shortlist.results import Ranking

if __name__ == "__main__":
    run_script(__file__)

from .dataset import SENT, Dataset, read_dataset
from .params import Params, command_line, read_params
from .prepare import add_data_options, prepare
from .publish import CASCADE, publish
from .serving import SHORTLIST, serving
from .train import train

CANDIDATES, SHOWN = 1000, 10
LOAD_SECONDS = 300


def tell(data: Dataset, out: Path, params: Params) -> None:
    run, repository = out / "run", out / "repository"
    heading("Train, compile and publish")
    train(data, run, params)
    publish(data, run, repository)

    heading("Serve the cascade, and ingest the past events")
    with serving(repository) as address, shortlist.Client(address) as client:
        ingest = ["ingest", data.folder / "events.parquet", "--shift-to-now", "--server", address]
        subprocess.run([*SHORTLIST, *ingest], check=True)
        request = first_request(data)

        heading(f"Rank {len(request['ids']):,} items for user {request['user']}")
        before = client.rank(CASCADE, **request)
        show(before, before)

        heading(f"Record a like of item {before.ids[SHOWN - 1]}, and rank again")
        client.record(like(request["user"], before.ids[SHOWN - 1]))
        after = client.rank(CASCADE, **request)
        show(after, before)

        heading("Learn from one more day, and publish to the running server")
        train(data, run, params.but(held_out_days=params.held_out_days - 1), resume=run)
        show(answered_by(publish(data, run, repository), client, request), after)
    print(f"\nTo serve it again: shortlist serve {repository}")


def first_request(data: Dataset) -> dict:
    """The items shown most, for the user who has seen least, to whom one like matters most."""
    users, seen = np.unique(data.rows["user_id"], return_counts=True)
    ids, views = np.unique(data.rows["item_id"], return_counts=True)
    return {
        "user": int(users[seen.argmin()]),
        "ids": ids[np.argsort(-views, kind="stable")[:CANDIDATES]],
        "context": {name: data.rows[name][-1] for name in SENT},
    }


def like(user: int, item: int) -> list[dict]:
    """What an app would send when someone has watched a video to its end and liked it."""
    event = {"time": time.time(), "user": user, "item": item}
    event |= {"watch_time": 40.0, "plays": 1, "finished": True, "liked": True}
    actions = "view", "click", "long_view", "like"
    return [event | {"id": f"story {action}", "action": action} for action in actions]


def answered_by(versions: dict[str, str], client: shortlist.Client, request: dict) -> Ranking:
    deadline = time.monotonic() + LOAD_SECONDS
    while time.monotonic() < deadline:
        ranking = client.rank(CASCADE, **request)
        if versions.items() <= ranking.versions.items():
            return ranking
        time.sleep(0.2)
    raise UnavailableError(f"the server has not loaded {versions}: {client.status()}")


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(ranking: Ranking, earlier: Ranking) -> None:
    print("answered by", ", ".join(map("/".join, sorted(ranking.versions.items()))))
    places = {item: place for place, item in enumerate(earlier.ids, 1)}
    for place, (item, score) in enumerate(
        zip(ranking.ids[:SHOWN], ranking.scores, strict=False), 1
    ):
        was = places.get(item)
        change = "" if was == place else f"was {was}" if was else "new"
        print(f"{place:>3} {item:>14} {score:7.3f}  {change}".rstrip(), flush=True)


def main() -> None:
    parser = command_line(__doc__)
    add_data_options(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="A new folder for all it makes.")
    args = parser.parse_args()
    params = read_params(args.params)
    out = args.out or Path("build", time.strftime("feed-%Y%m%d-%H%M%S"))
    if (out / "repository").exists():
        raise InputError(f"{out} holds a repository already; name a new folder")
    if not params.held_out_days:
        raise InputError("expected held_out_days from 1, to have a new day to learn from")
    heading("Replay the log into point-in-time rows")
    prepare(args.data, out / "rows", params, args.content, args.content_file)
    tell(read_dataset(out / "rows"), out, params)
