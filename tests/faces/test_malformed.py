from testkit import malformed
from testkit.faces import http


def test_every_malformed_request_gets_a_clear_client_error(server, ranker):
    assert malformed.faults(server, malformed.cases(720)) == []
    assert "Traceback" not in server.log()
    good = {"model": "ranker", "rows": ranker.x[:2].tolist()}
    assert http(server.http_address, "/v1/score", good).status == 200


def test_made_up_names_do_not_become_metric_labels(server):
    http(server.http_address, "/v2/models/made-up-name/infer", {"inputs": []})
    http(server.http_address, "/v1/rank", {"model": "made-up-name", "rows": [[1]]})
    assert b"made-up-name" not in http(server.http_address, "/metrics").body
