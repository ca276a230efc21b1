"""Compiles a Hugging Face cross-encoder's folder into a bundle with its tokenizer."""

import os
from os import PathLike
from pathlib import Path

CONFIG_FILE = "config.json"


def is_text_model(source: object) -> bool:
    """Whether this is the folder of a Hugging Face model, with its tokenizer."""
    marks = ("tokenizer.json", "tokenizer_config.json")
    # Path.exists raises for a name that is too long or out of reach.
    return isinstance(source, str | PathLike) and all(
        any(os.path.exists(Path(source, name)) for name in names)  # noqa: PTH110
        for names in ((CONFIG_FILE,), marks)
    )
