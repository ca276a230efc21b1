"""Compiles emitted functions for this process, once each."""

import ctypes
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from llvmlite import binding as llvm

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import Code
from shortlist.runtime.kernels.headers import DATA

Emitter = Callable[..., Code]


@dataclass(frozen=True)
class Function:
    address: int
    call: Callable[..., None]
    """Takes integers, and releases the GIL while it runs."""
    name: str
    engine: Any
    """Owns the machine code."""


_lock = threading.Lock()
_functions: dict[Hashable, Function] = {}


def compiled(emit: Emitter, *variant: Hashable, features: tuple[str, ...] = ()) -> Function:
    """The function that `emit(*variant)` builds, for a CPU with these LLVM features."""
    key = (emit, variant, features)
    if key not in _functions:
        with _lock:
            if key not in _functions:
                _functions[key] = _compile(emit(*variant), features)
    return _functions[key]


def address(array: Array) -> int:
    """`array.ctypes.data` in a fifth of the time."""
    return ctypes.c_int64.from_address(id(array) + DATA).value


def lower(code: Code, triple: str, features: tuple[str, ...]) -> tuple[Any, Any]:
    """The finished module and the machine that generates its code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    code.builder.ret_void()
    module = llvm.parse_assembly(str(code.module))
    module.triple = triple
    module.verify()
    flags = ",".join(f"+{feature}" for feature in features)
    machine = llvm.Target.from_triple(triple).create_target_machine(features=flags, opt=2, jit=True)
    # The emitters choose their own instructions, so only variables and dead code need a pass.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module, machine


def _compile(code: Code, features: tuple[str, ...]) -> Function:
    engine = llvm.create_mcjit_compiler(*lower(code, llvm.get_process_triple(), features))
    engine.finalize_object()
    entry = engine.get_function_address(code.module.name)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(code.arguments))
    return Function(entry, prototype(entry), code.module.name, engine)
