"""Collects the nodes of a new ONNX graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from shortlist.compiler.network.source.embedding_tables import tables_of
from shortlist.compiler.network.source.graphs import opset, reads
from shortlist.compiler.network.terms.term import fingerprint
from shortlist.inputs.frame import Array


class GraphWriter:
    """It keeps the source's opsets and IR version: onnx's defaults are too new to run."""

    def __init__(self, source: ir.Model) -> None:
        self.opset, self._source = opset(source), source
        self.graph = onnx.GraphProto(name="shortlist")
        self._names = (f"shortlist:{number}" for number in count())
        self._made: dict[Hashable, str] = {}
        self._tables = tables_of(source)
        self._held: list[Array] = []
        """Kept alive, because a large array's fingerprint is its address."""

    def input(self, name: str, dtype: np.dtype[Any], shape: Sequence[int | str | None]) -> str:
        if name not in self._made:
            kind = helper.np_dtype_to_tensor_dtype(dtype)
            self.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return self._made.setdefault(name, name)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(value.name for value in self.graph.input)

    def constant(self, values: Array | Sequence[int]) -> str:
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int64)
        if (table := self.table(array)) is not None and self._tables[table].shape == array.shape:
            return table
        key = fingerprint(array)
        if key not in self._made:
            self._made[key] = next(self._names)
            self._held.append(array)
            self.graph.initializer.append(numpy_helper.from_array(array, self._made[key]))
        return self._made[key]

    def table(self, values: Array) -> str | None:
        """The input that holds these elements, if they are a lifted embedding table's."""
        for name, table in self._tables.items():
            same = (table.ctypes.data, table.size) == (values.ctypes.data, values.size)
            if same and values.flags.c_contiguous and len(table) == len(values):
                return self.input(name, table.dtype, table.shape)
        return None

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        """The name of its output. The same node is written only once."""
        key = (op, inputs, repr(attributes))
        if key not in self._made:
            self._made[key] = name = next(self._names)
            self.graph.node.append(helper.make_node(op, inputs, [name], **attributes))
        return self._made[key]

    def copy(self, nodes: Iterable[ir.Node], given: Mapping[ir.Value, str]) -> dict[ir.Value, str]:
        """Write nodes of the source that have no subgraph. The result names all their values."""
        names = dict(given)
        for node in nodes:
            for value in reads(node):
                if value not in names and value.const_value is not None:
                    names[value] = self.constant(value.const_value.numpy())
            names.update({value: next(self._names) for value in node.outputs if value.name})
            proto = ir.serde.serialize_node(node)
            proto.name = ""
            proto.input[:] = ["" if value is None else names[value] for value in node.inputs]
            proto.output[:] = [names.get(value, "") for value in node.outputs]
            self.graph.node.append(proto)
        return names

    def keep(self, nodes: Sequence[ir.Node], given: Mapping[ir.Value, str]) -> None:
        """Write nodes of the source under their own names, by which subgraphs refer to them."""
        for value, name in given.items():
            self.graph.node.append(helper.make_node("Identity", [name], [str(value.name)]))
        for value in dict.fromkeys(value for node in nodes for value in reads(node)):
            if value.name in self._tables:
                self.table(self._tables[str(value.name)])
            elif value.const_value is not None:
                self.graph.initializer.append(ir.serde.serialize_tensor(value.const_value))
                self.graph.initializer[-1].name = str(value.name)
        self.graph.node.extend(ir.serde.serialize_node(node) for node in nodes)

    def output(self, value: str, name: str) -> None:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(onnx.ValueInfoProto(name=name))

    def finish(self) -> bytes:
        opsets = {"": self.opset, **self._source.opset_imports}
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        model = helper.make_model(
            self.graph, opset_imports=imports, ir_version=self._source.ir_version
        )
        data: bytes = model.SerializeToString()
        return data
