"""Finds a folder's ONNX graph and tokenizer, or exports them from its safetensors."""

import os
import warnings
from pathlib import Path
from typing import Any

from shortlist.errors import ModelError
from shortlist.runtime.network.sessions import open_session, summary
from shortlist.runtime.text.settings import TOKENIZER_FILE

TOLERANCE = 1e-4
_GRAPHS = ("model.onnx", "onnx/model.onnx")


def graph_and_tokenizer(folder: Path, work: Path) -> tuple[Path, bytes]:
    """An exported graph is written into `work`."""
    graph = next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)
    if graph is not None and (folder / TOKENIZER_FILE).is_file():
        return graph, (folder / TOKENIZER_FILE).read_bytes()
    if not any(folder.glob("*.safetensors")):
        raise ModelError(
            f"{folder} has neither model.onnx with {TOKENIZER_FILE}, nor safetensors; a .bin file "
            "is a pickle, which can run any code and is never opened"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import torch
        import transformers
    except ModuleNotFoundError:
        raise ModelError(
            f"{folder} has no model.onnx, and its safetensors need the extra shortlist[torch]"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _export(torch, transformers, folder, work / "model.onnx")
    except Exception as error:  # Neither library has a base class for its refusals.
        raise ModelError(f"cannot export {folder} to ONNX: {summary(error)}") from None


def _export(torch: Any, transformers: Any, folder: Path, target: Path) -> tuple[Path, bytes]:
    local = {"local_files_only": True, "trust_remote_code": False}
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
    model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, use_safetensors=True, attn_implementation="eager", output_loading_info=True, **local
    )
    if loading["missing_keys"]:
        raise ValueError(f"its weights lack {sorted(loading['missing_keys'])[:3]}")
    # Nothing is ever padded, so the graph needs no attention mask.
    example = dict(tokenizer(["a b", "c d"], ["e f g", "h i j"], padding=True, return_tensors="pt"))
    example.pop("attention_mask", None)

    class Logits(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.float()

        def forward(self, *tensors: Any) -> Any:
            return self.model(**dict(zip(example, tensors, strict=True))).logits

    module = Logits().eval()
    torch.onnx.export(
        module,
        tuple(example.values()),
        str(target),
        input_names=list(example),
        output_names=["logits"],
        dynamic_axes={name: {0: "pairs", 1: "tokens"} for name in example},
        opset_version=20,
        dynamo=False,
    )
    _check_export(torch, module, example, target)
    return target, tokenizer.backend_tokenizer.to_str().encode()


def _check_export(torch: Any, module: Any, example: dict[str, Any], target: Path) -> None:
    """Tracing keeps one way through the model's code, so try another size than the example's."""
    other = {name: tensor[:1].repeat(3, 2)[:, :8] for name, tensor in example.items()}
    with torch.no_grad():
        expected = module(*other.values()).numpy()
    run = open_session(str(target), optimize=False)
    found = run([], {name: tensor.numpy() for name, tensor in other.items()})[0]
    if not abs(found - expected).max() <= TOLERANCE:
        raise ValueError("the exported graph gives other scores than PyTorch")
