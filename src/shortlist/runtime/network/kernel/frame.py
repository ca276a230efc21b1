"""How the functions of the network kernel are called.

    for each block of candidates:
        for each step:
            step.function(step's words, frame, first candidate of the block)

The frame is 64-bit words: the indices, the number of candidates and the output, and then for each
buffer its address, its row numbers (or 0, for rows in order) and the bytes of a row.
"""

from shortlist.runtime.kernels.code import F32, I32, I64, Code, Value, Variable, vector
from shortlist.runtime.network.kernel.target import KernelTarget


def emit_blocks(lanes: int) -> Code:
    """Takes the steps and the frame. A step is its function, its length in bytes, and its words."""
    code = Code("network", 3)
    start, stop, frame = code.arguments
    with code.loop(0, code.load(I64, frame + 8), lanes) as first:
        step = Variable(start)
        with code.as_long_as(lambda: step.value < stop):
            function, length = code.words(step.value, 2)
            code.call(function, step.value + 16, frame, first)
            step.value += length
    return code


class NetworkStepCode(Code):
    """The function of one kind of step."""

    def __init__(self, name: str, target: KernelTarget, words: int) -> None:
        super().__init__(name, 3)
        step, self._frame, self.first = self.arguments
        self.target, self.floats = target, vector(F32, target.lanes)
        self.fields = self.words(step, words)
        self.indices, self.count, self.output, self._slots = self.words(self._frame, 4)

    def buffer(self, number: Value) -> list[Value]:
        return self.words(self._frame + (number + 1) * 24, 3)

    def entry(self, address: Value) -> Value:
        """One of the indices."""
        return self.load(I32, address).to(I64)

    def slot(self, number: Value) -> Value:
        return self._slots + number * self.target.slot_bytes
