"""Serves the shipped ranker in a process of its own, and calls it as a frontend would."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from shortlist.client import Client
from shortlist.errors import ShortlistError
from shortlist.inputs.synthetic import synthetic_request
from shortlist.loading import load
from shortlist.results import Ranking

RANKER = Path(__file__).with_name("ranker.cbm")
QUERY = "waterproof hiking boots"
FEATURES = ("bm25", "title_match", "click_rate", "age_days", "spam_score")
RESULTS = {
    "BOOTS BOOTS waterproof boots cheap": (24.0, 0.5, 0.01, 12, 0.8),
    "A history of the walking shoe": (4.1, 0.0, 0.03, 2100, 0.0),
    "Waterproof hiking boots, tested": (17.5, 1.0, 0.31, 40, 0.02),
    "How to reproof leather boots": (11.2, 0.25, 0.12, 600, 0.01),
    "New this week: trail boots": (9.8, 0.25, np.nan, 2, 0.05),
    "Hiking boots: a buyer's guide": (14.0, 0.75, 0.22, 300, 0.03),
}
CANDIDATES = 1000


def run() -> None:
    console, model = Console(highlight=False), load(RANKER)
    facts = model.engine.describe()
    console.print(f"Compiled a CatBoost ranker to the kernel {facts['kernel']}.")
    results = dict(zip(FEATURES, np.array(list(RESULTS.values()), np.float32).T, strict=True))
    context = {"query_words": len(QUERY.split())}
    with _server() as address, Client(address) as client:
        console.print(f'Ranking results for "{QUERY}" over gRPC, on {address}:')
        console.print(_table(client.rank("ranker", results, context=context)))
        many = synthetic_request(client.describe("ranker"), CANDIDATES).candidates.matrix
        console.print(f"Median time to score {CANDIDATES:,} candidates:")
        console.print(f"  over gRPC   {_speed(lambda: client.score('ranker', many))}")
        console.print(f"  in Python   {_speed(lambda: model.score(many))}")
    console.print("\nNext, with your own model: [bold]shortlist serve MODEL[/bold]")


@contextmanager
def _server() -> Iterator[str]:
    """Settings meant for the user's real server, such as its host and tokens, are left out."""
    flags = ["--port=0", "--http-port=0", "--workers=1", "--drain-delay=0", "--log-level=error"]
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith("SHORTLIST_") or k == "SHORTLIST_ISA"
    }
    command = [sys.executable, "-m", "shortlist", "serve", str(RANKER), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=kept) as server:
        assert server.stdout is not None
        try:
            match server.stdout.readline().split():
                case ["ready:", "grpc", address, *_]:
                    yield address
                case _:
                    raise ShortlistError("the demo's server did not start; its reason is above")
        finally:
            server.terminate()


def _table(ranking: Ranking) -> Table:
    numbers = [Column(name, justify="right") for name in ("score", *FEATURES[:1], "clicks", "spam")]
    table, titles = Table("", "result", *numbers, box=box.SIMPLE), list(RESULTS)
    for place, (index, score) in enumerate(zip(ranking.indices, ranking.scores, strict=True), 1):
        bm25, _, clicks, _, spam = RESULTS[titles[index]]
        rate = "missing" if np.isnan(clicks) else f"{clicks:.0%}"
        table.add_row(str(place), titles[index], f"{score:.2f}", str(bm25), rate, f"{spam:.0%}")
    return table


def _speed(call: Callable[[], object]) -> str:
    times = []
    for _ in range(300):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    median = statistics.median(times)
    return f"{median * 1000:.2f} ms  ({CANDIDATES / median:,.0f} documents/s)"
