"""Under overload, plain requests are dropped before aiohttp, which must never lose its place."""

import random

import pytest

from shortlist.server.http.shedding import Shedder


def post(body, more=""):
    head = f"POST /v1/rank HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n{more}\r\n"
    return head.encode(), body


def test_exactly_the_refused_requests_are_dropped_however_their_bodies_are_cut():
    rng, decisions = random.Random(0), []
    shedder = Shedder(lambda _: decisions[-1], None)
    for _ in range(200):
        # A body that looks like a request must not be taken for one.
        head, body = post(b"".join(post(b"")) * rng.randrange(5), "Connection: keep-alive\r\n")
        decisions.append(rng.random() < 0.5)
        cut = rng.randint(0, len(body))
        passed = shedder.filter(head + body[:cut]) + shedder.filter(body[cut:])
        assert passed == (b"" if decisions[-1] else head + body)
        shedder.answered()


@pytest.mark.parametrize(
    "unusual",
    [
        b"".join(post(b"abc", "Transfer-Encoding: chunked\r\n")),
        b"".join(post(b"abc", "content-length: 2\r\n")),
        b"".join(post(b"abc", "Content-Length : 2\r\n")),
        b"".join(post(b"abc", "Expect: 100-continue\r\n")),
        b"".join(post(b"abc", "Connection: close\r\n")),
        b"".join(post(b"abc", "A: b\r\n c\r\n")),
        b"".join(post(b"abc")).replace(b"1.1", b"1.0"),
        b"POST /v1/rank HTTP/1.1\r\nHo",
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /",
    ],
)
def test_after_anything_unusual_all_is_left_to_aiohttp(unusual):
    shedder, usual = Shedder(lambda _: True, None), b"".join(post(b"abc"))
    assert shedder.filter(unusual) == unusual
    shedder.answered()
    assert shedder.filter(usual) == usual


def test_a_refusal_never_overtakes_an_answer():
    shedder, usual = Shedder(lambda _: True, None), b"".join(post(b"abc"))
    assert shedder.filter(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    assert shedder.filter(usual) == usual
