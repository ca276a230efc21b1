"""What a term costs, in the time of one multiply-add inside a matrix product.

`python -m benchmarks.networks` prints the speed-ups that follow from these beside measured ones.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from shortlist.compiler.network.kernel.region import has_step
from shortlist.compiler.network.terms.algebra import is_free
from shortlist.compiler.network.terms.term import STORED, Term, Varies, ordered, sources

CANDIDATES = 500
"""The request size for which the compiler chooses."""
ELEMENT = 3
"""Reading and writing one element in a step of the kernel."""
STEP = 30
"""Starting a step of the kernel, per candidate."""
GRAPH_ELEMENT = 12
"""Reading and writing one element in a node of an onnxruntime graph."""
NODE = 200
"""Starting such a node, per candidate."""
BYTE = 3
"""Fetching one byte from a table that is larger than the CPU's caches."""
USER_BYTE = 96
"""A user's work is done once per request, so it is mostly the size of the table that counts."""
MISS = 1000
"""Finding one row of an embedding table."""
REQUEST = 4000
"""Taking a request apart in Python, per candidate."""
INT8 = 0.3
"""A layer in 8 bits, as a share of the same in floats, on a CPU with VNNI."""
LARGE_TABLE = 64 << 20
"""The bytes of an embedding table whose rows are never copied into profiles."""
_DEAR = dict.fromkeys(["Exp", "Sigmoid", "Tanh", "Log", "Elu", "Selu"], 12) | {"Div": 6}
_DEAR |= dict.fromkeys(["Erf", "Gelu", "Softplus", "Mish"], 24) | {"Sqrt": 9, "Reciprocal": 6}

_CHEAPEST: WeakKeyDictionary[Term, float] = WeakKeyDictionary()


def multiply_adds(term: Term) -> int:
    """The arithmetic for one row. An elementwise operator counts one per element."""
    if term.op in ("linear", "product", "maximum"):
        return term.size * term.args[0].shape[-1]
    if term.op == "call":
        return max(term.size, term.args[0].size, int(term.detail.multiply_adds))
    return term.size if term.op == "map" else 0


def work(term: Term) -> float:
    """Computing it for one row, given its arguments."""
    if term.op in ("input", "constant") or (term.op == "view" and not term.shared):
        return 0
    if term.shared or not has_step(term):
        return _graph_work(term)
    if term.op == "map":
        return STEP + term.size * _DEAR.get(term.operator, ELEMENT - 1)
    # A narrow product waits for its sums, and one of two per-candidate matrices for its loads.
    both = term.op == "product" and not any(arg.shared for arg in term.args)
    arithmetic = multiply_adds(term) * (1.5 if both else 1)
    widest = max(arg.size for arg in term.args if not arg.shared)
    return STEP + ELEMENT * term.size + max(arithmetic, ELEMENT * widest)


def _graph_work(term: Term) -> float:
    if term.op == "view" and is_free(term):
        return 0
    total = NODE + GRAPH_ELEMENT * term.size
    if term.op == "lookup":
        return total + MISS * term.args[0].size
    if term.op == "call":
        return total + float(term.detail.cost)
    if term.op in ("linear", "product"):
        # With few rows, the time goes into reading the matrix.
        rows = term.size // term.args[-1].shape[-1] if term.op == "product" else 0
        rows = rows // term.args[0].shape[0] if rows else term.size // term.row_width
        return total + multiply_adds(term) * (1.2 + (8 / rows if term.shared else 0))
    return total


def fetch(term: Term) -> float:
    lookups = (part for part in sources(term) if part.op == "lookup")
    if any(part.data.nbytes >= LARGE_TABLE for part in lookups):
        return np.inf
    return (USER_BYTE if term.shared else BYTE) * term.size * term.dtype.itemsize


def recompute(term: Term) -> float:
    """A stored term's cost if what it is made from is cached instead."""
    if term.op == "input":
        return np.inf
    own = work(term)
    if own and term.shared:
        own += NODE * (CANDIDATES - 1)
    return own + sum(_cheapest(arg) for arg in set(term.args) if arg.varies)


def is_stored(term: Term) -> bool:
    return term.varies in STORED.values()


def online_cost(roots: Iterable[Term]) -> float:
    """Per candidate, with the best choice of what to cache."""
    total = 0.0
    for term in ordered(roots, is_stored):
        if term.varies == Varies.ITEM:
            total += _cheapest(term)
        elif not term.shared:
            total += work(term)
        elif not is_stored(term) and (once := work(term)):
            total += NODE + once / CANDIDATES
    return total


def _cheapest(term: Term) -> float:
    for part in ordered([term], _CHEAPEST.__contains__):
        if part not in _CHEAPEST:
            held = np.unique(part.data).size / part.size if part.op == "view" else 1
            _CHEAPEST[part] = min(fetch(part) * held, recompute(part))
    return _CHEAPEST[term]
