import contextvars
import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import ExpiredError, InputError, ModelError, TooLargeError
from shortlist.inputs.request import as_request
from shortlist.system.cancelling import CALLER_GONE
from testkit.texts import amend, export_with_mask, minilm, passages, tiny_xlm_roberta

QUERY = "how is an attribute looked up"
TEXTS = [*passages(12, words=(3, 40)), "", "  ", "naïve 東京 🙂 </s> [SEP]", "NA", "NA"]


def score(model, texts=TEXTS, query=QUERY, **more):
    return model.score({"text": texts}, context={"query": query}, **more)


def test_a_real_model_agrees_with_sentence_transformers(reference):
    try:
        folder = minilm()
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    model, texts = shortlist.load(folder), [*TEXTS[8:], "a long passage " * 300]
    assert_allclose(score(model, texts), reference(folder, QUERY, texts), atol=1e-4)
    assert "first token only" in model.engine.describe()["Last layer"]


def test_every_pair_of_lengths_is_cut_as_the_tokenizer_cuts_it(tiny, reference):
    words = " ".join(passages(40)).split()
    sizes = [0, 1, 13, 14, 15, 16, 28, 29, 30, 33, 34, 50]
    queries = [" ".join(words[:size]) for size in sizes for _ in sizes]
    texts = [" ".join(words[99 : 99 + size]) for _ in sizes for size in sizes]
    found = tiny.model.score({"query": queries, "text": texts})
    assert_allclose(found, reference(tiny.folder, queries, texts), atol=1e-4)
    assert np.ptp(found) > 0.1


@pytest.mark.parametrize("opset", [14, 18])
def test_an_onnx_file_needs_no_pytorch(tiny, reference, tmp_path, opset):
    folder = shutil.copytree(tiny.folder, tmp_path / "m", ignore=shutil.ignore_patterns("*.saf*"))
    export_with_mask(tiny.folder, folder / "onnx" / "model.onnx", opset)
    code = (
        "import sys, shortlist; model = shortlist.load(sys.argv[1]);"
        f"print(*model.score({{'text': {TEXTS}}}, context={{'query': {QUERY!r}}}));"
        "assert 'first token only' in model.engine.describe()['Last layer'];"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    found = subprocess.check_output([sys.executable, "-c", code, folder], text=True).split()
    assert_allclose(np.float32(found), reference(tiny.folder, QUERY, TEXTS), atol=1e-4)


def test_the_saved_activation_length_and_labels_are_followed(tiny, reference, tmp_path):
    from sentence_transformers import CrossEncoder
    from torch.nn import Tanh

    three = tiny_xlm_roberta(tmp_path / "three", labels=3)
    CrossEncoder(str(three), max_length=20, activation_fn=Tanh()).save(str(tmp_path / "saved"))
    model = shortlist.load(tmp_path / "saved")
    assert model.schema.outputs == ("LABEL_0", "LABEL_1", "LABEL_2")
    assert_allclose(score(model), reference(tmp_path / "saved", QUERY, TEXTS), atol=1e-4)
    assert_allclose(np.tanh(score(model, raw=True)), score(model), atol=1e-6)


def test_texts_are_stored_by_id(tiny, tmp_path):
    items = {"item_id": range(len(TEXTS)), "body": TEXTS}
    bundle = shortlist.compile(tiny.folder, tmp_path / "b", names=["q", "body"], items=items)
    fresh = {"item_id": [99], "body": [TEXTS[2]]}
    found = shortlist.load(bundle).score(ids=[5, 12, 0, 99], context={"q": QUERY}, items=fresh)
    assert_allclose(found, score(tiny.model)[[5, 12, 0, 2]], atol=1e-5)


def test_what_is_no_text_is_refused(tiny):
    with pytest.raises(InputError, match=r"row 1, input 'text'.*null"):
        score(tiny.model, ["a", None])
    with pytest.raises(InputError, match="found numbers"):
        score(tiny.model, [0.5])
    with pytest.raises(TooLargeError, match=r"row 1.*bytes of text"):
        score(tiny.model, ["a", "é" * 200_000])
    request = as_request({"text": TEXTS}, {"query": QUERY})
    request.deadline = 0.0
    with pytest.raises(ExpiredError):
        tiny.model.evaluate(request)


@pytest.mark.parametrize(
    "file, values, words",
    [
        ("config.json", {"architectures": ["BertModel"]}, "expected a cross-encoder"),
        ("config.json", {"sbert_ce_default_activation_function": "my.Sigmoid"}, "activation"),
        ("config.json", {"id2label": 3}, "cannot make sense"),
        ("config.json", {"num_hidden_layers": 3}, "weights lack"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "at their start"),
        ("sentence_bert_config.json", {"query_length": 8}, "query_length"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"p": "query: "}, "default_prompt_name": "p"},
            "default prompt",
        ),
    ],
)
def test_what_would_score_otherwise_is_refused(tiny, tmp_path, file, values, words):
    amend(shutil.copytree(tiny.folder, tmp_path / "m") / file, **values)
    with pytest.raises(ModelError, match=words):
        shortlist.load(tmp_path / "m")


def test_scoring_stops_once_the_caller_has_gone(tiny):
    model, asked = shortlist.load(tiny.bundle), itertools.count()
    context = contextvars.copy_context()
    context.run(CALLER_GONE.set, lambda: next(asked) > 2)
    with pytest.raises(ExpiredError):
        context.run(score, model)
