"""The verbs compile, update and inspect."""

import json
import sys

import pandas as pd
import pytest

import shortlist
from shortlist.cli import main
from testkit.profiles import ITEM


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives what a command printed, or the message with which it failed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shortlist", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_compile_update_and_inspect(run, catalogue):
    pd.DataFrame(catalogue.users()).rename(columns={"user_id": "who"}).to_parquet("users.parquet")
    pd.DataFrame(catalogue.items()).to_csv("items.csv", index=False)
    pd.DataFrame(catalogue.items([350], [5])).to_csv("new.csv", index=False, sep=";", decimal=",")
    options = "--users users.parquet --user-key who --items items.csv --context bm25,title_match"
    options += " --attributes clicks --provenance query=a=1,b -o repo/1"
    default = json.dumps(catalogue.profile(ITEM, 390))
    printed = run("compile", catalogue.ranker.path, *options.split(), "--default-item", default)
    assert printed == "wrote repo/1\n"
    assert run("update", "repo/1", "--items", "new.csv", "-o", "repo/2") == "wrote repo/2\n"
    scores = shortlist.load("repo/2").score(catalogue.live(3), ids=[70, 5, 6], user="u3")
    catalogue.check(scores, [7, 350, 390], 3)

    facts = json.loads(run("inspect", "repo/2", "--json", "--verify"))
    scopes = [spec["scope"] for spec in facts["inputs"]]
    assert scopes == ["context", "item", "item", "item", "user", "context"]
    assert (facts["tables"]["items"]["rows"], facts["provenance"]["query"]) == (301, "a=1,b")
    report = " ".join(run("inspect", "repo/2").split())
    size = facts["tables"]["items"]["bytes_per_row"]
    for fact in ("who (string)", f"bytes per item {size}", "default profile yes", "error bound"):
        assert fact in report


def test_inspect_takes_a_trainers_file(run, ranker):
    report = " ".join(run("inspect", ranker.path).split())
    assert "bm25 candidate float32" in report and "kernel" in report and "ranker.cbm" in report


def test_inspect_shows_text_as_text(run, ranker):
    shortlist.compile(ranker.path, "bundle", provenance={"[bold]": "\x1b[2J\nkernel \u732b"})
    assert r"[bold] \x1b[2J\nkernel " + "\u732b" in " ".join(run("inspect", "bundle").split())


def test_inspect_verifies_on_request(run, bundle):
    tensors = bundle / "items" / "tensors.0.bin"
    tensors.write_bytes(tensors.read_bytes()[::-1])
    assert "Table of items" in run("inspect", bundle)
    assert run("inspect", bundle, "--verify").startswith(
        f"error: {tensors} is truncated or corrupt"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--items absent.csv", "absent.csv"),
        ("--context hour", "'hour'"),
        ("--default-item {clicks", "JSON"),
        ("--provenance note", "NAME=TEXT"),
        ("--ranges user=3", "NAME=START:STOP"),
        ("--ranges user=0:3", "only for an ONNX"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(run, ranker, tmp_path, options, message):
    error = run("compile", ranker.path, "-o", "bundle", *options.split())
    assert error.startswith("error: ") and message in error and "\n" not in error
    assert not list(tmp_path.iterdir())
