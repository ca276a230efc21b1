"""A thin layer over llvmlite's builder, so that an emitter reads like the loop it generates.

Addresses are 64-bit integers, and no load or store assumes alignment.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any
Operand: TypeAlias = "Value | int | float"

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes)


def bits_of(element: Type) -> int:
    return 32 if element == F32 else 64 if element == F64 else int(element.width)


def _binary(on_integers: str, on_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def operator(self: "Value", other: Operand) -> "Value":
        build = getattr(self.code.builder, on_floats if self.is_float else on_integers)
        return Value(self.code, build(self.ir, self.like(other).ir))

    return operator


def _comparison(relation: str) -> Callable[["Value", Operand], "Value"]:
    def operator(self: "Value", other: Operand) -> "Value":
        builder = self.code.builder
        build = builder.fcmp_ordered if self.is_float else builder.icmp_signed
        return Value(self.code, build(relation, self.ir, self.like(other).ir))

    return operator


class Value:
    """A scalar or a vector. Integers compare as signed, and `>>` fills with zeros."""

    def __init__(self, code: "Code", value: Any) -> None:
        self.code, self.ir, self.type = code, value, value.type
        self.lanes: int = getattr(self.type, "count", 0)
        self.element: Type = self.type.element if self.lanes else self.type
        self.is_float: bool = self.element in (F32, F64)

    __add__ = _binary("add", "fadd")
    __sub__ = _binary("sub", "fsub")
    __mul__ = _binary("mul", "fmul")
    __truediv__ = _binary("sdiv", "fdiv")
    __and__ = _binary("and_")
    __or__ = _binary("or_")
    __xor__ = _binary("xor")
    __lshift__ = _binary("shl")
    __rshift__ = _binary("lshr")
    __gt__ = _comparison(">")
    __lt__ = _comparison("<")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the kernel runs; use Code.when")

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def is_nan(self) -> "Value":
        return Value(self.code, self.code.builder.fcmp_unordered("uno", self.ir, self.ir))

    def beyond(self, other: "Value") -> "Value":
        """Greater, or NaN."""
        return Value(self.code, self.code.builder.fcmp_unordered(">", self.ir, other.ir))

    def select(self, then: "Value", otherwise: Operand) -> "Value":
        return Value(self.code, self.code.builder.select(self.ir, then.ir, then.like(otherwise).ir))

    def any(self) -> "Value":
        """Whether a vector of comparisons is true in some lane."""
        return self.view(ir.IntType(self.lanes)).differs(0)

    def minimum(self, other: Operand) -> "Value":
        return (self < other).select(self, other)

    def plus_product(self, first: "Value", second: "Value") -> "Value":
        """Of float64 vectors. It is rounded once or twice, as suits the CPU."""
        return self.code.intrinsic(f"llvm.fmuladd.v{self.lanes}f64", self.type, first, second, self)

    def signed_shift(self, bits: Operand) -> "Value":
        """Shifted right, and filled with the sign."""
        return Value(self.code, self.code.builder.ashr(self.ir, self.like(bits).ir))

    def unsigned_maximum(self, other: "Value") -> "Value":
        name = f"llvm.umax.v{self.lanes}{self.element}"
        return self.code.intrinsic(name, self.type, self, other)

    def view(self, kind: Type) -> "Value":
        """The same bits as another type."""
        return Value(self.code, self.code.builder.bitcast(self.ir, kind))

    def to(self, element: Type, signed: bool = False) -> "Value":
        """The same numbers in another element type. `signed` matters when an integer widens."""
        if element == self.element:
            return self
        wider = bits_of(element) > bits_of(self.element)
        if self.is_float:
            name = "fpext" if wider else "fptrunc"
        elif element in (F32, F64):
            name = "sitofp"
        else:
            name = "trunc" if not wider else "sext" if signed else "zext"
        kind = vector(element, self.lanes) if self.lanes else element
        return Value(self.code, getattr(self.code.builder, name)(self.ir, kind))

    def pick(self, lanes: Sequence[int], second: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `second`."""
        order = _vector_constant(vector(I32, len(lanes)), tuple(lanes))
        other = self if second is None else second
        return Value(self.code, self.code.builder.shuffle_vector(self.ir, other.ir, order))

    def lane(self, index: int) -> "Value":
        return Value(self.code, self.code.builder.extract_element(self.ir, I32(index)))

    def splat(self, lanes: int) -> "Value":
        return self.code.assemble([self]).pick([0] * lanes)


class Variable:
    """A value that changes in a loop or a branch. It ends up in a register."""

    def __init__(self, initial: Value) -> None:
        self._code = initial.code
        with self._code.builder.goto_entry_block():
            self._slot = self._code.builder.alloca(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.ir, self._slot)


class Code:
    """The body of one function, whose arguments are 64-bit integers and which returns nothing."""

    def __init__(self, name: str, arguments: int) -> None:
        self.module = ir.Module(name)
        function = ir.Function(self.module, _signature(arguments), name)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._opaque: dict[tuple[str, object], Value] = {}
        self.arguments = [Value(self, argument) for argument in function.args]

    def constant(self, kind: Type, number: float | tuple[int, ...]) -> Value:
        """A vector takes one number for all its lanes, or one for each."""
        if isinstance(kind, ir.VectorType):
            lanes = number if isinstance(number, tuple) else (number,) * kind.count
            return Value(self, _vector_constant(kind, lanes))
        return Value(self, ir.Constant(kind, number))

    def opaque(self, kind: Type, number: int | tuple[int, ...], register: str) -> Value:
        """A constant that the optimiser cannot see, in a register of this inline-assembly class."""
        key = str(kind), number
        if key not in self._opaque:
            with self.builder.goto_entry_block():
                value, signature = self.constant(kind, number).ir, ir.FunctionType(kind, [kind])
                hidden = self.builder.asm(signature, "", f"={register},0", [value], False)
            self._opaque[key] = Value(self, hidden)
        return self._opaque[key]

    def local(self, size: int) -> Value:
        """The address of so many bytes on the stack, which start on a cache line."""
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(I8, size)
        memory.align = 64
        return Value(self, self.builder.ptrtoint(memory, I64))

    def assemble(self, scalars: Sequence[Value]) -> Value:
        result = ir.Constant(vector(scalars[0].type, len(scalars)), None)
        for index, scalar in enumerate(scalars):
            result = self.builder.insert_element(result, scalar.ir, I32(index))
        return Value(self, result)

    def load(self, kind: Type, address: Value) -> Value:
        return Value(self, self.builder.load(self._pointer(kind, address), align=1))

    def words(self, address: Value, count: int) -> list[Value]:
        return [self.load(I64, address + 8 * index) for index in range(count)]

    def store(self, value: Value, address: Value) -> None:
        self.builder.store(value.ir, self._pointer(value.type, address), align=1)

    def prefetch(self, address: Value, size: int = 1) -> None:
        read, keep, data = (self.constant(I32, number) for number in (0, 3, 1))
        for line in range(0, size, 64):
            pointer = Value(self, self._pointer(I8, address + line))
            self.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)

    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return Value(self, self.builder.call(self.module.globals[name], [a.ir for a in arguments]))

    def call(self, address: Value, *arguments: Value) -> None:
        function = self._pointer(_signature(len(arguments)), address)
        self.builder.call(function, [argument.ir for argument in arguments])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.ir):
            yield

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        """The test is emitted twice, ahead of the loop and at its foot, to save a jump per turn."""
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(
        self, start: "Value | int", stop: "Value | int", step: "Value | int" = 1
    ) -> Iterator[Value]:
        index = Variable(start if isinstance(start, Value) else self.constant(I64, start))
        with self.as_long_as(lambda: index.value < stop):
            yield index.value
            index.value += step

    def _pointer(self, kind: Type, address: Value) -> Any:
        return self.builder.inttoptr(address.ir, kind.as_pointer())


def join(parts: Sequence[Value]) -> Value:
    """A power-of-two number of vectors, end to end."""
    if len(parts) == 1:
        return parts[0]
    first, second = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return first.pick(range(2 * first.lanes), second)


@cache
def _vector_constant(kind: Type, numbers: tuple[float, ...]) -> Any:
    """llvmlite makes an object of each lane, which would be most of the time spent emitting."""
    return ir.Constant(kind, list(numbers))


def _signature(arguments: int) -> Type:
    return ir.FunctionType(ir.VoidType(), [I64] * arguments)
