"""Small ONNX graphs written by hand, and their scores in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import shortlist


class Graph:
    """`g.Relu(x)` adds a node. Lists become int64 constants, and floats float32 ones."""

    def __init__(self, batch="batch", opset=17):
        self.batch, self.opset = batch, opset
        self.rng = np.random.default_rng(0)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, *shape, dtype=np.float32, batch=None):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, [batch or self.batch, *shape]))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return (self.rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)

    def layer(self, x, inputs, outputs):
        return self.Gemm(x, self.weights(inputs, outputs), self.weights(outputs))

    def head(self, x, inputs, hidden=48):
        return self.layer(self.Relu(self.layer(x, inputs, hidden)), hidden, 1)

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            name = f"{op}{len(self.nodes)}"
            names = [self.constant(value) for value in inputs]
            self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
            return name

        return add

    def model(self, **outputs):
        nodes = self.nodes + [helper.make_node("Identity", [v], [k]) for k, v in outputs.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "test", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def whole(model, feed):
    """The source's scores, shaped as `score` shapes them."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(source, options)
    outputs = session.run(None, {spec.name: feed[spec.name] for spec in session.get_inputs()})
    scores = np.hstack([values.reshape(len(values), -1) for values in outputs])
    return scores[:, 0] if scores.shape[1] == 1 else scores


def table(columns, key=None):
    """Vectors as list columns, and ids from 0."""
    ids = {key: list(range(len(next(iter(columns.values())))))} if key else {}
    return ids | {name: values.tolist() for name, values in columns.items()}


class ById:
    """A network compiled with profiles, whose ids are their row numbers."""

    def __init__(self, source, folder, users, items, **options):
        self.source, self.users, self.items = source, users, items
        tables = {"users": table(users, "user_id"), "items": table(items, "item_id")}
        self.model = shortlist.load(
            shortlist.compile(source, folder / "bundle", **tables, **options)
        )
        self.facts = self.model.engine.describe()

    def joined(self, user, ids, columns=None, context=None):
        feed = {name: values[[user] * len(ids)] for name, values in self.users.items()}
        feed |= {name: values[ids] for name, values in self.items.items()}
        feed |= {name: np.stack([value] * len(ids)) for name, value in (context or {}).items()}
        return feed | (columns or {})

    def check(self, columns=None, context=None, user=1, ids=(3, 0, 7, 3, 9)):
        """That the scores are the source's, and that no plan was dropped for being wrong."""
        ids = list(ids)
        columns = columns and {name: values[: len(ids)] for name, values in columns.items()}
        found = self.model.score(columns, ids=ids, user=user, context=context)
        assert_close(found, whole(self.source, self.joined(user, ids, columns, context)))
        assert not [title for title in self.facts if title.startswith("Rejected")], self.facts

    def bytes_per(self, scope):
        return int(self.facts[f"Bytes per {scope}"].replace(",", ""))

    @property
    def exported(self):
        """The source's multiply-adds per candidate."""
        return int(self.facts["Work saved"].split()[2].replace(",", ""))

    @property
    def remaining(self):
        """Multiply-adds per candidate."""
        return int(self.facts["Work saved"].split("; ")[1].split()[0].replace(",", ""))


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
