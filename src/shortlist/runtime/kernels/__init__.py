"""Native code, emitted as LLVM IR. It depends on the CPU and on tree shapes, never on numbers."""
