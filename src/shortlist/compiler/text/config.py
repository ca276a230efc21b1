"""Reads how sentence-transformers would run a folder: its length limit, activation and labels."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shortlist.compiler.text import CONFIG_FILE
from shortlist.errors import ModelError, preview
from shortlist.runtime.text.settings import Activation

_ACTIVATIONS: dict[str, Activation] = {"Identity": "identity", "Sigmoid": "sigmoid", "Tanh": "tanh"}
_POSITIONS_FROM_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")
_NO_LIMIT = 10**6
_HARMLESS = {
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config"),
    *("module_output_name", "unpad_inputs"),
}
"""The keys of sentence_bert_config.json that are checked below, or cannot change a score."""


@dataclass(frozen=True)
class TextConfig:
    max_tokens: int
    activation: Activation
    labels: tuple[str, ...]
    token_types: bool
    """Whether the model tells the query from the text by token type ids."""


def read_config(folder: Path) -> TextConfig:
    try:
        model, tokenizer = _json(folder / CONFIG_FILE), _json(folder / "tokenizer_config.json")
        module = _json(folder / "sentence_bert_config.json")
        wrapper = _json(folder / "config_sentence_transformers.json")
        if problem := _unsupported(folder, model, tokenizer, module, wrapper):
            raise ModelError(f"{folder} {problem}")
        labels = model.get("id2label") or {
            n: f"LABEL_{n}" for n in range(model.get("num_labels", 2))
        }
        names = tuple(str(labels[key]) for key in sorted(labels, key=int))
        return TextConfig(
            _max_tokens(folder, model, tokenizer, module),
            _activation(folder, model, wrapper) or ("sigmoid" if len(names) == 1 else "identity"),
            ("score",) if len(names) == 1 else names,
            model.get("type_vocab_size", 0) > 1,
        )
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise ModelError(f"{folder}: cannot make sense of its settings ({error!r})") from None


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None


def _unsupported(folder: Path, model: Any, tokenizer: Any, module: Any, wrapper: Any) -> str | None:
    kinds = model.get("architectures") or ()
    if not any(kind.endswith("ForSequenceClassification") for kind in kinds):
        return (
            f"holds {preview(kinds) or 'no named architecture'}; expected a cross-encoder, whose "
            "architecture ends in ForSequenceClassification"
        )
    if later := [entry["type"] for entry in _json(folder / "modules.json")][1:]:
        return f"passes the transformer's result through {preview(later)}, which is not supported"
    if tokenizer.get("chat_template") or (folder / "chat_template.jinja").exists():
        return "has a chat template, which is not supported"
    if (wrapper.get("prompts") or {}).get(wrapper.get("default_prompt_name")):
        return "has a default prompt, which is not supported; remove it, and put it in the query"
    if tokenizer.get("truncation_side", "right") != "right":
        return "cuts texts at their start, which is not supported"
    changes = [key for key, value in module.items() if value and key not in _HARMLESS]
    changes += ["do_lower_case"] * bool(module.get("do_lower_case"))
    if module.get("transformer_task", "sequence-classification") != "sequence-classification":
        changes.append("transformer_task")
    if changes:
        return f"sets {preview(changes)} in sentence_bert_config.json, which is not supported"
    return None


def _max_tokens(folder: Path, model: Any, tokenizer: Any, module: Any) -> int:
    positions = model.get("max_position_embeddings") or _NO_LIMIT
    if model.get("model_type") in _POSITIONS_FROM_TWO:
        positions -= model.get("pad_token_id", 1) + 1
    wanted = module.get("max_seq_length") or tokenizer.get("model_max_length") or _NO_LIMIT
    limit = int(min(wanted, positions if positions > 0 else _NO_LIMIT))
    if not 8 <= limit < _NO_LIMIT // 2:
        raise ModelError(
            f"{folder} has no usable length; set model_max_length in tokenizer_config.json"
        )
    return limit


def _activation(folder: Path, model: Any, wrapper: Any) -> Activation | None:
    path = (
        wrapper.get("activation_fn")
        or (model.get("sentence_transformers") or {}).get("activation_fn")
        or model.get("sbert_ce_default_activation_function")
    )
    if path and not (path.startswith("torch.") and path.rpartition(".")[2] in _ACTIVATIONS):
        raise ModelError(
            f"{folder} has the activation {preview([path])}; expected {preview(_ACTIVATIONS)}"
        )
    return _ACTIVATIONS[path.rpartition(".")[2]] if path else None
