"""Cross-encoders and passages for the tests and benchmarks of text models."""

import json
import warnings
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2"


def passages(count, seed=0, words=(10, 140)):
    """Paragraphs of Python's own reference manual: real prose of mixed length."""
    paragraphs = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    prose = sorted(p for p in paragraphs if words[0] <= len(p.split()) <= words[1] and p[-1] == ".")
    return [prose[at] for at in np.random.default_rng(seed).choice(len(prose), count, False)]


def minilm():
    """The folder of a real cross-encoder, from the Hugging Face hub or its cache."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MINILM, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def tiny_xlm_roberta(folder, labels=1, max_tokens=33):
    """A seeded, untrained model with a Unigram tokenizer, saved as transformers saves it."""
    import torch
    import transformers

    words = sorted({word for text in passages(40) for word in text.split()})
    pieces = [*(f"▁{word}" for word in words), *sorted({*"".join(words), "▁"})]
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    vocabulary = [(piece, -1.0 - at / 1e3) for at, piece in enumerate(dict.fromkeys(pieces))]
    tokenizer = transformers.XLMRobertaTokenizer(
        vocab=[*((token, 0.0) for token in special), *vocabulary, ("<mask>", 0.0)],
        model_max_length=max_tokens,
    )
    config = transformers.XLMRobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=max_tokens + 2,
        type_vocab_size=1,
        num_labels=labels,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.XLMRobertaForSequenceClassification(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def export_with_mask(folder, target, opset=14):
    """The folder's model as it is published in ONNX: for padded batches, with an attention mask."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, attn_implementation="eager", return_dict=False
    )
    example = tokenizer(["a", "b"], ["c", "d e f"], padding=True, return_tensors="pt")
    names = [name for name in ("input_ids", "attention_mask", "token_type_ids") if name in example]

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(names, tensors, strict=True)))[0]

    target.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Logits().eval(),
            tuple(example[name] for name in names),
            str(target),
            input_names=names,
            output_names=["logits"],
            dynamic_axes={name: {0: "batch_size", 1: "sequence_length"} for name in names},
            opset_version=opset,
            dynamo=False,
        )
    return target


def amend(path, **values):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))
