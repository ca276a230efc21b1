"""A catalogue that changes: lookups, changed profiles, served changes, and ranking all items.

python -m benchmarks.catalogue [TRIAL ...] [--quick]
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.request import Request, urlopen

import numpy as np
from threadpoolctl import threadpool_limits

import shortlist
from benchmarks import catalogue_models as models
from benchmarks import harness
from benchmarks.catalogue_models import Catalogue
from shortlist.inputs.request import as_request
from shortlist.inputs.tables import as_frame
from shortlist.runtime.profiles.applying import apply_changes
from shortlist.runtime.profiles.change import Change
from testkit.servers import serve
from testkit.stores import Redis
from testkit.workloads import WORK, documents

BATCH, CANDIDATES, TOP_K = 100, 1000, 500
Rows = Iterator[dict[str, object]]


def opened(catalogue: Catalogue) -> shortlist.Model:
    model = shortlist.load(catalogue.bundle)
    model.verify()
    return model


def cycling(work: Callable, arguments: list) -> Callable[[], object]:
    cycle = itertools.cycle(arguments)
    return lambda: work(next(cycle))


def requests(catalogue: Catalogue, rows: int, text: bool = False) -> list:
    """Enough different ids that their rows do not stay in any cache."""
    every = np.random.default_rng(0).integers(catalogue.count, size=(500_000 // rows, rows))
    call = catalogue.call(rows)
    return [as_request(ids=models.named(ids, text), **call) for ids in every]


def lookups(count: int, quick: bool) -> Rows:
    """`Model.evaluate` by id, and the share of it that finding the ids takes."""
    for text, rows in itertools.product((False, True), (100, CANDIDATES)):
        catalogue = models.trees(count, quick, text)
        model, calls = opened(catalogue), requests(catalogue, rows, text)
        find = cycling(model.tables["item"].overlay.find, [call.ids for call in calls])
        seconds = harness.race({"evaluate": cycling(model.evaluate, calls), "lookup": find})
        kind = "strings" if text else "integers"
        yield {"ids": f"{rows:,} {kind}", **{f"{n}, us": s * 1e6 for n, s in seconds.items()}}


def change_a_tenth(model: shortlist.Model, catalogue: Catalogue) -> None:
    ids = np.random.default_rng(1).permutation(catalogue.count)[: catalogue.count // 10]
    for part in np.array_split(ids, 100):
        frame = as_frame({"item_id": part, **catalogue.profiles(len(part), 1)})
        times = np.full(len(part), time.time())
        apply_changes(
            [Change("item", "upsert", part, times, frame, "item_id")], model.tables["item"]
        )
    call = {**catalogue.call(len(part)), "ids": part}
    harness.check(model.score(**call), opened(catalogue).score(**call, items=frame), 1e-5)


def changed(count: int, quick: bool) -> Rows:
    """Scoring with a tenth of the items changed, against the same bundle unchanged."""
    for catalogue in (models.trees(count, quick), models.two_towers(count)):
        pair = {"unchanged": opened(catalogue), "changed": opened(catalogue)}
        change_a_tenth(pair["changed"], catalogue)
        calls = requests(catalogue, CANDIDATES)
        rivals = {name: cycling(model.evaluate, calls) for name, model in pair.items()}
        for call in [*rivals.values()] * len(calls):
            call()
        seconds = harness.race(rivals, 21)
        yield {
            "model": catalogue.bundle.name,
            **{f"{name}, us": value * 1e6 for name, value in seconds.items()},
            "slower by, %": (seconds["changed"] / seconds["unchanged"] - 1) * 100,
        }


def all_items(count: int, quick: bool) -> Rows:
    """Against a product with the items' vectors and a partition, both on one core."""
    catalogue, (item_weights, user_weights) = models.two_towers(count), models.tower_weights()
    starts = range(0, count, models.GROUP)
    parts = (catalogue.profiles(min(models.GROUP, count - at), at)["content"] for at in starts)
    vectors = np.concatenate([np.tanh(part @ item_weights) for part in parts])
    user = np.tanh(documents(10, models.VECTOR, 3)[1] @ user_weights)

    def by_numpy() -> np.ndarray:
        scores = vectors @ user
        best = np.argpartition(scores, -TOP_K)[-TOP_K:]
        return scores[best[np.argsort(-scores[best])]]

    def ranker(model: shortlist.Model, **call) -> Callable[[], np.ndarray]:
        return lambda: model.rank(all_items=True, top_k=TOP_K, **call).scores

    plain, edited = opened(catalogue), opened(catalogue)
    change_a_tenth(edited, catalogue)
    context = {f"f{at}": 0.5 for at in range(models.STORED, 136)}
    rivals = {
        "NumPy": by_numpy,
        "two towers": ranker(plain, user=1),
        "two towers, a tenth changed": ranker(edited, user=1),
        "trees": ranker(opened(models.trees(count, quick)), context=context),
    }
    harness.check(rivals["two towers"](), by_numpy(), 1e-5)
    with threadpool_limits(1):
        seconds = harness.race(rivals)
    for name, value in seconds.items():
        ratio = "" if name == "trees" else seconds["NumPy"] / value
        yield {"top 500": name, "ms": value * 1e3, "against NumPy": ratio}


def _rates(address: str, catalogue: Catalogue, whole: bool, writers: int, seconds: float) -> dict:
    """Writers send batches as fast as they are answered, beside 200 rankings a second."""
    rng, name = np.random.default_rng(0), catalogue.bundle.name
    profiles = catalogue.profiles(BATCH, 2)
    profiles = profiles if whole else {catalogue.one_column: profiles[catalogue.one_column]}
    ids = [rng.choice(catalogue.count, BATCH, replace=False) for _ in range(1000)]
    batches = itertools.cycle([as_frame({"item_id": part, **profiles}) for part in ids])
    call, latencies, done = catalogue.call(BATCH), [], threading.Event()
    with shortlist.Client(address) as client, ThreadPoolExecutor(writers) as pool:

        def write(_: int) -> int:
            return sum(client.upsert(items=next(batches)) for _ in iter(done.is_set, True))

        client.upsert(items=next(batches))
        start, written = time.perf_counter(), pool.map(write, range(writers))
        try:
            while (began := time.perf_counter()) < start + seconds:
                client.rank(name, ids=ids[len(latencies) % len(ids)], **call)
                latencies.append(time.perf_counter() - began)
                time.sleep(max(0, 0.005 - latencies[-1]))
        finally:
            done.set()
        rate = sum(written) / (time.perf_counter() - start)
    p50, p99 = np.percentile(latencies, [50, 99]) * 1e3
    return {"changes/s": rate, "rank p50, ms": p50, "rank p99, ms": p99}


def served(count: int, quick: bool) -> Rows:
    """Changes a second through gRPC, on one worker that keeps its state in a folder."""
    for catalogue in (models.trees(count, quick), models.deepfm(count // 10, quick)):
        with (
            tempfile.TemporaryDirectory(dir=WORK) as state,
            serve(catalogue.bundle, "--state", state) as server,
        ):
            for whole, writers in itertools.product((False, True), (1, 4)):
                rates = _rates(server.address, catalogue, whole, writers, 0.2 if quick else 3)
                columns = "all" if whole else "one"
                yield {
                    "model": catalogue.bundle.name,
                    "columns": columns,
                    "writers": writers,
                    **rates,
                }


def visibility(count: int, quick: bool) -> Rows:
    """From the reply to an upsert until another worker, or another server, scores with it."""
    catalogue = models.trees(count // 100, quick)
    for shared in (False, True):
        with ExitStack() as stack:
            place = Redis() if shared else tempfile.TemporaryDirectory(dir=WORK)
            state = getattr(entered := stack.enter_context(place), "url", entered)
            servers = [
                stack.enter_context(serve(catalogue.bundle, "--state", state, workers=2 - shared))
                for _ in range(1 + shared)
            ]
            writer = stack.enter_context(shortlist.Client(servers[0].address))
            delays, misses = _delays(
                writer, servers[-1].http_address, catalogue, 5 if quick else 100
            )
        yield {
            "seen by": "another server, through Valkey" if shared else "any of two workers",
            "next call was stale": f"{misses} of {len(delays)}",
            "p50, ms": np.median(delays) * 1e3,
            "most, ms": max(delays) * 1e3,
        }


def _delays(writer: shortlist.Client, http: str, catalogue: Catalogue, rounds: int):
    """Each HTTP call has a connection of its own, and so reaches any worker."""
    delays, misses = [], 0
    for new in range(catalogue.count, catalogue.count + rounds):
        body = {"ids": [new], "rows": catalogue.call(1)["candidates"].tolist()}
        url = f"http://{http}/v1/rank"
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        time.sleep(new % 7 / 300)
        writer.upsert(items={"item_id": [new], **catalogue.profiles(1, new)})
        start, calls = time.perf_counter(), 1
        while json.load(urlopen(request)).get("unknown"):
            calls += 1
        delays.append(time.perf_counter() - start)
        misses += calls > 1
    return delays, misses


TRIALS = {trial.__name__: trial for trial in (lookups, changed, all_items, served, visibility)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", default=TRIALS, help=f"any of {', '.join(TRIALS)}")
    parser.add_argument("--quick", action="store_true", help="small tables, to see that it runs")
    given = parser.parse_args()
    for name in given.trials:
        rows = TRIALS[name](20_000 if given.quick else 1_000_000, given.quick)
        harness.report(f"catalogue-{name}", list(rows))


if __name__ == "__main__":
    main()
