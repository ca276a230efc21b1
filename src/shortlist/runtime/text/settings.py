"""What a text bundle's manifest says about its tokenizer and its graph."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

TOKENIZER_FILE = "tokenizer.json"
EMBEDDINGS = "token_embeddings"
"""The mapped table of token vectors, and the graph's input for the rows taken from it."""

Activation = Literal["identity", "sigmoid", "tanh"]
Feed = Literal["input_ids", "attention_mask", "token_type_ids", "token_embeddings"]


@dataclass(frozen=True)
class PairPart:
    """A run of tokens in a pair, such as [CLS], the query, [SEP], the text or [SEP] again."""

    source: Literal["query", "text"] | NonNegativeInt
    """Or the id of a special token."""
    token_type: NonNegativeInt


@dataclass(frozen=True)
class Segment:
    """A stretch of the model, as an ONNX graph of its own."""

    file: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class TextSettings:
    template: tuple[PairPart, ...]
    max_tokens: PositiveInt
    """Of a pair, with its special tokens."""
    activation: Activation
    feeds: dict[Feed, Literal["int32", "int64", "float32"]]
    """The inputs of the graph, with their types."""
    segments: tuple[Segment, ...]
    logits: str
    """The output that holds the scores."""
    first_token_only: bool = False
    """Whether the end of the last layer runs on the first token alone."""
