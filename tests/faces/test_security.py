import os
import signal
import ssl
import subprocess
import sys
from types import SimpleNamespace

import grpc
import pytest
import trustme
from aiohttp.test_utils import make_mocked_request
from numpy.testing import assert_allclose

import shortlist
from shortlist import errors
from shortlist.server.http.guards import Guard
from shortlist.server.security import READ_TOKENS, TOKENS, Security, SecuritySettings
from testkit.faces import http
from testkit.servers import serve, wait_for

FULL, READ = "full-5c1d9e", "read-77ab02"
EVENT = {"id": "e1", "time": 1650000000.0, "user": 42, "item": 7, "action": "click"}


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("pems"), trustme.CA(), trustme.CA()
    blobs = {"ca": ours.cert_pem}
    for name, authority in ("server", ours), ("client", ours), ("stranger", theirs):
        issued = authority.issue_cert("127.0.0.1")
        blobs |= {name: issued.cert_chain_pems[0], f"{name}_key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return SimpleNamespace(**{name: folder / name for name in blobs})


@pytest.fixture(scope="module")
def environment(pems):
    return {
        "SHORTLIST_TLS_CERT": str(pems.server),
        "SHORTLIST_TLS_KEY": str(pems.server_key),
        "SHORTLIST_TLS_CLIENT_CA": str(pems.ca),
        READ_TOKENS: f"another,{READ}",
    }


@pytest.fixture(scope="module", params=["nghttp2", "grpcio"])
def locked(request, repository, environment, tmp_path_factory):
    """Mutual TLS and tokens together."""
    folder = tmp_path_factory.mktemp("locked")
    (folder / "tokens").write_bytes(f"\ufeff# the search backend\r\n\r\n{FULL}\r\n".encode())
    for name in "light", "features.toml":
        subprocess.run(["cp", "-R", repository.folder / name, folder], check=True)
    flags = ["--token-file", folder / "tokens", "--log-level", "debug"]
    flags += ["--grpc-transport", request.param]
    with serve(folder, *flags, env=environment) as server:
        yield server
        assert FULL not in server.log() and READ not in server.log()


def context(pems, identity="client"):
    made = ssl.create_default_context(cafile=pems.ca)
    if identity:
        made.load_cert_chain(getattr(pems, identity), getattr(pems, f"{identity}_key"))
    return made


def https(server, pems, path, body=None, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return http(server.http_address, path, body, headers, tls=context(pems))


def client(server, pems, token):
    keys = {"ca": pems.ca, "cert": pems.client, "key": pems.client_key}
    return shortlist.Client(server.address, token=token, **keys)


def channel(server, pems):
    files = (path.read_bytes() for path in (pems.ca, pems.client_key, pems.client))
    return grpc.secure_channel(server.address, grpc.ssl_channel_credentials(*files))


@pytest.mark.parametrize("token", [FULL, READ])
def test_a_certificate_and_a_token_let_a_caller_score(locked, pems, repository, token):
    rows = [[0.5, 1.0], [-1.0, 0.0]]
    with client(locked, pems, token) as caller:
        assert_allclose(caller.score("light", rows), repository.light.predict(rows), atol=1e-6)
    scores = https(locked, pems, "/v1/score", {"rows": rows}, token).json["scores"]
    assert_allclose(scores, repository.light.predict(rows), atol=1e-6)
    assert https(locked, pems, "/v2/models/light", None, token).status == 200


@pytest.mark.parametrize("token", [None, "wrong", FULL[:-1], FULL + "0"])
def test_every_call_but_health_needs_a_known_token(locked, pems, token):
    for path in "/v1/score", "/v1/rank", "/v1/events", "/v1/features", "/v2/models/light/infer":
        assert https(locked, pems, path, {}, token).status == 401
    for path in "/metrics", "/v1/models", "/v2", "/v2/models/light/ready", "/nowhere":
        assert https(locked, pems, path, None, token).status == 401
    metadata = [("authorization", f"Bearer {token}")] if token else []
    methods = {
        "shortlist.v1.Ranker": ["Score", "Rank", "Describe", "Status"],
        "shortlist.v1.Features": ["Record", "Read"],
        "inference.GRPCInferenceService": ["ModelInfer", "ModelMetadata", "RepositoryIndex"],
        "grpc.reflection.v1alpha.ServerReflection": ["ServerReflectionInfo"],
    }
    with channel(locked, pems) as opened:
        for method in (f"/{name}/{call}" for name, calls in methods.items() for call in calls):
            with pytest.raises(grpc.RpcError) as refusal:
                opened.unary_unary(method)(b"", 60, metadata)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, method


def test_health_needs_no_token(locked, pems, environment):
    assert https(locked, pems, "/v2/health/live").status == 200
    with channel(locked, pems) as opened:
        for method in "/grpc.health.v1.Health/Check", "/inference.GRPCInferenceService/ServerReady":
            assert opened.unary_unary(method)(b"", 60) == b"\x08\x01"
    probe = [sys.executable, "-m", "shortlist.server.http.probe"]
    env = {**os.environ, "SHORTLIST_HTTP_PORT": locked.http_address.rpartition(":")[2]}
    assert subprocess.run(probe, env=env | environment).returncode == 0
    assert b"not ready" in subprocess.run(probe, env=env, capture_output=True).stderr


def test_a_read_only_token_cannot_record(locked, pems):
    with client(locked, pems, READ) as caller:
        assert "item_clicks" in caller.features(user=42, ids=[7])
        with pytest.raises(errors.ForbiddenError, match="read-only"):
            caller.record([EVENT])
    with client(locked, pems, FULL) as caller:
        caller.record([EVENT])
    assert https(locked, pems, "/v1/events", {"events": [EVENT]}, READ).status == 403
    assert https(locked, pems, "/v1/events", {"events": [EVENT]}, FULL).status == 200


@pytest.mark.parametrize("identity", [None, "stranger"])
def test_a_caller_without_our_certificate_cannot_connect(locked, pems, identity):
    with pytest.raises(OSError):
        http(locked.http_address, "/v2/health/live", tls=context(pems, identity))
    keys = {"cert": pems.stranger, "key": pems.stranger_key} if identity else {}
    caller = shortlist.Client(locked.address, token=FULL, ca=pems.ca, **keys)
    with caller, pytest.raises(errors.UnavailableError):
        caller.status()


def test_plain_text_is_not_answered(locked):
    with pytest.raises(OSError):
        http(locked.http_address, "/v2/health/live")
    caller = shortlist.Client(locked.address, token=FULL)
    with caller, pytest.raises(errors.UnavailableError):
        caller.status()


def test_tls_alone_asks_for_no_certificate(repository, pems):
    flags = ["--tls-cert", pems.server, "--tls-key", pems.server_key]
    with serve(repository.folder / "light" / "1" / "model.cbm", *flags) as server:
        assert http(server.http_address, "/v1/models", tls=context(pems, None)).status == 200
        with shortlist.Client(server.address, ca=pems.ca) as caller:
            assert caller.describe("model").name == "model"


# No test below opens a socket.


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example.com"])
def test_beyond_loopback_needs_authentication_or_consent(host, pems, monkeypatch):
    tls = {"tls_cert": pems.server, "tls_key": pems.server_key}
    for settings in SecuritySettings(), SecuritySettings(**tls):
        with pytest.raises(errors.InputError, match="--no-auth"):
            Security(settings, host)
    assert not Security(SecuritySettings(no_auth=True), host).authenticates
    assert Security(SecuritySettings(**tls, tls_client_ca=pems.ca), host).authenticates
    monkeypatch.setenv(TOKENS, FULL)
    assert Security(SecuritySettings(), host).authenticates


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "::1", "[::1]", "localhost"])
def test_loopback_needs_nothing_and_adds_no_interceptor(host):
    assert Security(SecuritySettings(), host).loopback


def test_an_open_server_answers_only_to_names_that_a_page_cannot_have():
    guard = Guard(Security(SecuritySettings(no_auth=True), "0.0.0.0"))
    for host in "ranker:8000", "ranker.search.svc.cluster.local", "192.0.2.1:8000":
        guard.check(make_mocked_request("GET", "/metrics", {"Host": host}))
    with pytest.raises(errors.ForbiddenError, match="--allow-host"):
        guard.check(make_mocked_request("GET", "/metrics", {"Host": "example.com"}))


def test_settings_that_would_protect_nothing_are_refused(pems, tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("# none yet\n")
    (tmp_path / "spaced").write_text(f"Bearer {FULL}\n")
    tls = {"tls_cert": pems.server, "tls_key": pems.server_key}
    for settings, words in [
        ({"token_file": tmp_path / "empty"}, "holds no token"),
        ({"token_file": tmp_path / "spaced"}, "token 1 as ASCII without spaces"),
        ({"read_token_file": tmp_path / "absent"}, "cannot read"),
        ({"tls_client_ca": pems.ca}, "needs both"),
        ({**tls, "tls_key": pems.client_key}, "unencrypted key"),
        ({**tls, "tls_client_ca": tmp_path / "empty"}, "PEM certificates"),
    ]:
        with pytest.raises(errors.InputError, match=words) as refusal:
            Security(SecuritySettings(**settings), "127.0.0.1")
        assert FULL not in str(refusal.value)
    monkeypatch.setenv(TOKENS, "")
    with pytest.raises(errors.InputError, match="holds no token"):
        Security(SecuritySettings(), "127.0.0.1")


@pytest.mark.parametrize("transport", ["nghttp2", "grpcio"])
def test_tokens_and_certificates_are_replaced_without_a_restart(transport, ranker, tmp_path):
    def issue(name):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / name)
        issued = authority.issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")

    def call(authority, token):
        context = ssl.create_default_context(cafile=tmp_path / authority)
        headers = {"Authorization": f"Bearer {token}"}
        with shortlist.Client(server.address, token=token, ca=tmp_path / authority) as caller:
            caller.status()
        assert http(server.http_address, "/v1/models", None, headers, tls=context).status == 200

    issue("old")
    (tokens := tmp_path / "tokens").write_text("first")
    flags = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.pem"]
    with serve(
        ranker.path, "--token-file", tokens, *flags, "--grpc-transport", transport
    ) as server:
        call("old", "first")
        issue("new")
        tokens.write_text("second")
        wait_for(lambda: server.events("secrets_reloaded"))
        call("new", "second")
        with pytest.raises(errors.UnauthenticatedError):
            call("new", "first")

        (tmp_path / "server.pem").write_text("half a certificate")
        tokens.write_text("third")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(server.events("secrets_reloaded")) > 1)
        assert server.events("secrets_refused")[0]["kept"] == "certificates"
        call("new", "third")

        tokens.write_text("")
        server.process.send_signal(signal.SIGHUP)
        wait_for(
            lambda: any(event["kept"] == "tokens" for event in server.events("secrets_refused"))
        )
        call("new", "third")
        with pytest.raises(errors.UnauthenticatedError):
            call("new", "")
