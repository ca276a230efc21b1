"""The AVX-512 kernel for CPUs without it, which qemu cannot stand in for.

All of the emitter's code for that ISA runs. Only its permutes are spelled out, from their
definitions in Intel's manual, and LLVM splits the 64-byte vectors for the host.
"""

from shortlist.runtime.kernels.code import Code, Value, join
from shortlist.runtime.kernels.isa.avx512 import Avx512


class PortableAvx512(Avx512):
    features = ()


def spell_out_permutes(monkeypatch):
    native = Code.intrinsic

    def permute(code, table, index):
        with code.builder.goto_entry_block():
            slot = code.builder.alloca(table.type, 3)
        memory = Value(code, code.builder.ptrtoint(slot, code.arguments[0].type))
        size = table.element.width // 8
        indices = result = memory + 128
        code.store(table, memory)
        code.store(index & (table.lanes - 1), indices)
        with code.loop(0, 64, size) as at:
            chosen = code.load(index.element, indices + at).to(memory.type)
            code.store(code.load(table.element, memory + chosen * size), result + at)
        return code.load(index.type, result)

    def intrinsic(code, name, result, *arguments):
        if name.startswith("llvm.x86.avx512.permvar."):
            return permute(code, *arguments)
        if name.startswith("llvm.x86.avx512.vpermi2var."):
            low, index, high = arguments
            return permute(code, join([low, high]), index)
        return native(code, name, result, *arguments)

    monkeypatch.setattr(Code, "intrinsic", intrinsic)
    monkeypatch.setattr(Code, "opaque", lambda code, kind, number, _: code.constant(kind, number))
