import pytest
import trustme

from shortlist.errors import InputError, UnavailableError
from shortlist.stores import open_valkey
from testkit.servers import wait_for
from testkit.stores import Redis, free_port


def test_a_store_that_may_evict_is_refused_and_one_that_becomes_so_takes_no_writes():
    with Redis() as server:
        nodes = open_valkey(server.url)
        server.call("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
        with pytest.raises(InputError, match="set maxmemory-policy to noeviction"):
            open_valkey(server.url)
        with pytest.raises(UnavailableError, match="noeviction"):
            wait_for(lambda: not nodes.call(b"a", "SET", b"a", 1, write=True))
        assert nodes.call(b"a", "EXISTS", b"none") == 0


def test_writes_follow_a_primary_that_was_demoted():
    with Redis() as old, Redis() as new:
        nodes = open_valkey(old.url)
        old.call("REPLICAOF", "127.0.0.1", new.port)
        nodes.call(b"a", "EVAL", "#!lua\nreturn redis.call('SET', KEYS[1], 1)", 1, b"a", write=True)
        assert new.call("GET", "a") == b"1"


def test_a_certificate_for_another_name_is_refused(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    port, files = free_port(), ("--tls-cert-file", tmp_path / "pem")
    files += ("--tls-key-file", tmp_path / "pem", "--tls-ca-cert-file", tmp_path / "ca.pem")
    with Redis("--tls-port", port, "--tls-auth-clients", "no", *files):
        url = f"rediss://HOST:{port}?ssl_ca_certs={tmp_path}/ca.pem"
        assert open_valkey(url.replace("HOST", "localhost")).call(b"", "PING") == b"PONG"
        with pytest.raises(UnavailableError, match="mismatch"):
            open_valkey(url.replace("HOST", "127.0.0.1")).call(b"", "PING")


def test_a_password_is_in_no_error():
    with Redis() as server, pytest.raises(UnavailableError) as refusal:
        open_valkey(server.url.replace("//", "//:hunter2@")).call(b"", "PING")
    assert "hunter2" not in str(refusal.value)
    for url in ":hunter2@127.0.0.1:hunter2", ":hunter2/x@127.0.0.1", "127.0.0.1?hunter2=1":
        with pytest.raises(InputError) as refusal:
            open_valkey(f"redis://{url}")
        assert "hunter2" not in str(refusal.value)
