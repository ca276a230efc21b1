"""What the network compiler tells the runner, and the names that both give to graph inputs."""

from dataclasses import dataclass

from pydantic import PositiveInt

from shortlist.runtime.network.attention_format1.program import AttentionProgram
from shortlist.runtime.network.kernel.program import KernelSettings

ROWS = "shortlist:rows"
"""An online graph's input of one integer: the number of candidates."""
LENGTH = 7
"""What the compiler takes the length of an axis to be, if it may have any."""
ATTENTION_OPERANDS = ("shortlist:attention:rows", "shortlist:attention:shared")


def input_name(name: str) -> str:
    return f"shortlist:input:{name}"


def table_name(scope: str, tensor: str) -> str:
    """A whole table of cached tensors, from which an online graph gathers."""
    return f"shortlist:{scope}:table:{tensor}"


def array_name(name: str) -> str:
    """An embedding table: a mapped array of the bundle, and an input of graphs that read it."""
    return f"shortlist:array:{name}"


def index_name(scope: str) -> str:
    """The rows that an online graph takes from a scope's tables."""
    return f"shortlist:{scope}:rows"


def attention_name(result: int) -> str:
    return f"shortlist:attention:{result}"


@dataclass(frozen=True)
class Attention:
    """A kernel that runs before a graph, and the graph that gives its operands."""

    file: str
    program: AttentionProgram


@dataclass(frozen=True)
class Stage:
    """Some kernels and then an ONNX graph, either of which may be missing."""

    file: str | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    chunk: PositiveInt | None
    """The most rows to run at once, or None if rows may affect each other."""
    raw: tuple[str, ...] = ()
    """The outputs before their sigmoid, softmax or exp."""
    attention: Attention | None = None
    """Only in bundles of format 1."""
    kernels: tuple[KernelSettings, ...] = ()
    graph_inputs: tuple[str, ...] = ()
    """What the graph takes, if kernels run before it."""


@dataclass(frozen=True)
class Limits:
    """The embedding ids that an input may hold: from `low`, and below `high`."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    columns: tuple[int, ...] | None = None
    """Positions in a flattened row, each with its own bounds. None if one pair holds for all."""


@dataclass(frozen=True)
class NetworkSettings:
    online: Stage
    """Takes a single row of the user's tensors and of each context input."""
    mixed: Stage | None
    """The same for candidates that differ in their user or context, if they can."""
    offline: dict[str, Stage]
    limits: dict[str, Limits]
    mixes_rows: bool
    facts: dict[str, str]
    scattered: str | None = None
    """The input that holds what is left between the ranges of a packed one."""
    no_nulls: tuple[str, ...] = ()
    """The inputs whose NaN an int8 layer would turn into a number, in bundles of format 1."""
