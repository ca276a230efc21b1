"""What a text bundle's manifest says about its tokenizer and its graph."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

GRAPH_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
EMBEDDINGS = "token_embeddings"
"""The mapped table of token vectors, and the graph's input for the rows taken from it."""

Activation = Literal["identity", "sigmoid", "tanh"]
Feed = Literal["input_ids", "attention_mask", "token_type_ids", "token_embeddings"]


@dataclass(frozen=True)
class Part:
    """A run of tokens in a pair, such as [CLS], the query, [SEP], the text or [SEP] again."""

    source: Literal["query", "text"] | NonNegativeInt
    """Or the id of a special token."""
    segment: NonNegativeInt
    """Its token type id."""


@dataclass(frozen=True)
class TextSettings:
    template: tuple[Part, ...]
    max_tokens: PositiveInt
    """Of a pair, with its special tokens."""
    activation: Activation
    feeds: dict[Feed, Literal["int32", "int64", "float32"]]
    """The inputs of the graph, with their types."""
    first_token_only: bool = False
    """Whether the end of the last layer runs on the first token alone."""
