"""Changes through real servers, clients and stores."""

import asyncio
import json
import os
import signal
import urllib.error
import urllib.request

import grpc
import pytest
from google.protobuf.json_format import ParseDict

import shortlist
from shortlist.errors import ForbiddenError, InputError, UnavailableError
from shortlist.v1 import profiles_pb2 as pb
from testkit.servers import serve, wait_for
from testkit.stores import Redis

FULL, READ = "f" * 32, "r" * 32
CONTEXT = {"bm25": 0.5, "title_match": -1.0}


@pytest.fixture
def repo(catalogue, tmp_path):
    catalogue.compile(tmp_path / "repo" / "feed" / "1")
    return tmp_path / "repo"


def check(catalogue, client, ids, rows, user=3):
    catalogue.check(client.score("feed", catalogue.live(len(ids)), ids=ids, user="u3"), rows, user)


def post(server, path, body):
    request = urllib.request.Request(
        f"http://{server.http_address}/v1/profiles/{path}",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_every_worker_every_face_a_kill_and_a_swap(catalogue, repo, tmp_path):
    catalogue.compile(tmp_path / "2")
    with serve(repo, workers=2) as server, shortlist.Client(server.address) as client:
        for row in range(350, 360):
            items = catalogue.items([row, row], [10, 5])
            # Each HTTP call has a new connection, and so reaches either worker.
            body = {"items": {name: list(map(float, items[name])) for name in items}}
            assert post(server, "upsert", body) == {"changed": 2}
            check(catalogue, client, [10, 5], [row, row])

        rows = [{"item_id": 20, **catalogue.profile(["clicks", "freshness", "length"], 360)}]
        assert post(server, "upsert", {"items": rows}) == {"changed": 1}
        check(catalogue, client, [20], [360])
        assert post(server, "remove", {"items": [30]}) == {"changed": 1}
        assert post(server, "forget", {"user": "u4"}) == {"changed": 1}
        status, text = post(server, "upsert", {"items": {"item_id": [10, 6], "clicks": [1, 1]}})
        assert status == 400 and "row 1" in text
        with grpc.insecure_channel(server.address) as channel:
            message = ParseDict({"items": [40, "50"]}, pb.RemoveRequest()).SerializeToString()
            channel.unary_unary("/shortlist.v1.Profiles/Remove")(message)

        async def change_user():
            async with shortlist.AsyncClient(server.address) as other:
                await other.upsert(users=catalogue.users([361]) | {"user_id": ["u3"]})

        asyncio.run(change_user())
        os.killpg(server.pid, signal.SIGKILL)

    with serve(repo, "--poll-seconds", 0.1) as server, shortlist.Client(server.address) as client:
        (tmp_path / "2").rename(repo / "feed" / "2")
        call = {"user": "u3", "context": CONTEXT}
        wait_for(lambda: client.rank("feed", ids=[10], **call).versions == {"feed": "2"})
        check(catalogue, client, [10, 5, 20], [359, 359, 360], user=361)
        assert client.rank("feed", ids=[30, 40, 50, 60], **call).ids == [60]
        every = client.rank("feed", all_items=True, top_k=1000, **call).ids
        assert sorted(every) == sorted({5, *range(0, 3000, 10)} - {30, 40, 50})
        with pytest.raises(InputError, match="no profile for the user"):
            client.rank("feed", ids=[10], user="u4", context=CONTEXT)


def test_servers_that_share_a_valkey(catalogue, repo):
    tokens = {"SHORTLIST_TOKENS": FULL, "SHORTLIST_READ_TOKENS": READ}
    with (
        Redis() as store,
        serve(repo, "--state", store.url) as one,
        serve(repo, "--state", store.url, env=tokens) as two,
        shortlist.Client(one.address) as first,
        shortlist.Client(two.address, token=FULL) as second,
        shortlist.Client(two.address, token=READ) as reader,
    ):
        with pytest.raises(ForbiddenError):
            reader.remove(items=[10])
        first.upsert(items=catalogue.items([350], [5]))
        second.upsert(items={"item_id": [5], **catalogue.columns(["clicks"], [350])})
        check(catalogue, second, [5], [350])
        second.remove(items=[5])
        second.forget(user="u4")
        wait_for(lambda: not first.rank("feed", ids=[5], user="u3", context=CONTEXT).ids, 5)
        store.process.kill()
        with pytest.raises(UnavailableError):
            first.remove(items=[10])
        call = {"ids": [5, 10], "user": "u3", "context": CONTEXT}
        assert wait_for(lambda: first.rank("feed", **call).flags, 20) == ("changes_unavailable",)
        assert first.rank("feed", **call).ids == [10]
