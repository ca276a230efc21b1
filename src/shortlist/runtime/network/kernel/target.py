"""What the network kernel needs to know about a CPU."""

import os
from dataclasses import dataclass
from functools import cache

from llvmlite import binding as llvm

from shortlist.runtime.kernels.code import I8, I16, I32, Value, join, vector
from shortlist.runtime.kernels.isa import chosen


@dataclass(frozen=True)
class KernelTarget:
    features: tuple[str, ...]
    register: int
    """Floats in one vector register."""
    lanes: int
    """Candidates in a block."""
    tile: int
    """Columns of a product whose sums fit in the registers."""

    @property
    def slot_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def byte_offset(self) -> int:
        """What is taken from each quantised input, where the CPU multiplies only signed bytes."""
        return 128 if "dotprod" in self.features else 0

    def add_byte_products(self, total: Value, inputs: Value, weights: Value) -> Value:
        """Adds to each 32-bit lane the products of its four bytes. Weights have seven bits."""
        lanes = range(0, total.lanes, self.register)
        parts = [
            [v.pick(range(at, at + self.register)) for v in (total, inputs, weights)]
            for at in lanes
        ]
        return join([self._byte_products(*part) for part in parts])

    def _byte_products(self, total: Value, inputs: Value, weights: Value) -> Value:
        call, words, size = total.code.intrinsic, total.type, 32 * self.register
        a, b = (value.view(vector(I8, size // 8)) for value in (inputs, weights))
        if {"avx512vnni", "avxvnni"}.intersection(self.features):
            # LLVM upgrades this older signature, which every supported release reads.
            return call(f"llvm.x86.avx512.vpdpbusd.{size}", words, total, inputs, weights)
        if "dotprod" in self.features:
            return call("llvm.aarch64.neon.sdot.v4i32.v16i8", words, total, a, b)
        if "avx2" in self.features:
            name = "llvm.x86.avx512.{}.512" if size == 512 else "llvm.x86.avx2.{}"
            first, second = (
                ("pmaddubs.w", "pmaddw.d") if size == 512 else ("pmadd.ub.sw", "pmadd.wd")
            )
            pairs = call(name.format(first), vector(I16, size // 16), a, b)
            return total + call(name.format(second), words, pairs, pairs.like(1))
        for at in range(4):
            each = range(at, a.lanes, 4)
            total += a.pick(each).to(I32) * b.pick(each).to(I32, signed=True)
        return total


def host_target() -> KernelTarget:
    """`SHORTLIST_ISA` lowers it. Unlike the tree kernel, it can use AVX-512 without VBMI."""
    return _target(chosen().name, bool(os.environ.get("SHORTLIST_ISA")))


@cache
def _target(isa: str, named: bool) -> KernelTarget:
    has = {name for name, present in llvm.get_host_cpu_features().items() if present}

    def present(*names: str) -> tuple[str, ...]:
        return tuple(name for name in names if name in has)

    wide = ("avx512f", "avx512bw", "avx512dq", "avx512vl")
    if isa == "avx512" or (isa == "avx2" and not named and has.issuperset(wide)):
        return KernelTarget(present("avx2", "fma", *wide, "avx512vnni"), 16, 32, 12)
    if isa == "avx2":
        return KernelTarget(present("avx2", "fma", "avxvnni"), 8, 16, 6)
    if isa == "neon":
        return KernelTarget(("neon", *present("dotprod")), 4, 16, 6)
    return KernelTarget((), 4, 8, 6)
