"""A cross-encoder on real passages, beside onnxruntime on a padded batch.

python -m benchmarks.text
"""

import os

import numpy as np
from tokenizers import Tokenizer

import shortlist
from benchmarks.harness import check, pin, race, report
from shortlist.runtime.network.sessions import open_session
from testkit.texts import export_with_mask, minilm, passages
from testkit.workloads import WORK

QUERY = "how does python look up an attribute"
CASES = {
    **{f"32 passages, draw {seed + 1}": (32, seed, (10, 140)) for seed in range(3)},
    "100 titles": (100, 0, (3, 14)),
    "8 passages of one length": (8, 0, (60, 64)),
}


def main() -> None:
    folder = minilm()
    source, bundle = WORK / "minilm.onnx", WORK / "minilm"
    if not source.exists():
        shortlist.compile(folder, bundle)
        export_with_mask(folder, source)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    pin()
    model, session = shortlist.load(bundle), open_session(source.read_bytes())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)

    def tokenised(texts):
        pairs = tokenizer.encode_batch([(QUERY, text) for text in texts])
        fields = {
            "input_ids": "ids",
            "attention_mask": "attention_mask",
            "token_type_ids": "type_ids",
        }
        return {
            name: np.array([getattr(pair, field) for pair in pairs])
            for name, field in fields.items()
        }

    rows = []
    for case, draw in CASES.items():
        texts = passages(*draw)
        rivals = {
            "ours": lambda texts=texts: model.score({"text": texts}, context={"query": QUERY}),
            "theirs": lambda texts=texts: session([], tokenised(texts))[0],
        }
        check(rivals["ours"](), rivals["theirs"](), 1e-4)
        seconds, mask = race(rivals, rounds=3), tokenised(texts)["attention_mask"]
        rows.append(
            {
                "Texts": case,
                "Tokens": int(mask.sum()),
                "Padded": mask.size,
                "Shortlist, ms": seconds["ours"] * 1e3,
                "onnxruntime, ms": seconds["theirs"] * 1e3,
                "Ratio": seconds["theirs"] / seconds["ours"],
            }
        )
    report("text", rows)


if __name__ == "__main__":
    main()
