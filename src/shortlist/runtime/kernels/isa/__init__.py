"""Chooses the instruction set for this CPU."""

import os
from functools import cache

from llvmlite import binding as llvm

from shortlist.errors import ShortlistError
from shortlist.runtime.kernels.isa.avx2 import Avx2
from shortlist.runtime.kernels.isa.avx512 import Avx512
from shortlist.runtime.kernels.isa.generic import Isa
from shortlist.runtime.kernels.isa.neon import Neon

__all__ = ["ISAS", "Isa", "available", "chosen"]

ISAS = {isa.name: isa for isa in (Avx512(), Avx2(), Neon(), Isa())}


@cache
def available() -> tuple[str, ...]:
    """The names of those that this CPU can run, fastest first."""
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        present = {"neon"}
    else:
        present = {name for name, has in llvm.get_host_cpu_features().items() if has}
    return tuple(name for name, isa in ISAS.items() if present.issuperset(isa.features))


def chosen() -> Isa:
    name = os.environ.get("SHORTLIST_ISA", "").lower() or available()[0]
    if name not in available():
        problem = "which this CPU lacks" if name in ISAS else "which is not a kernel"
        raise ShortlistError(
            f"SHORTLIST_ISA is {name!r}, {problem}; use one of {', '.join(available())} or none"
        )
    return ISAS[name]
