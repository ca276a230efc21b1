"""Turns the outputs of a classifier from scikit-learn, CatBoost or onnxmltools into probabilities.

Those graphs give a predicted label, and a dictionary of probabilities for each row (`ZipMap`). As
for tree models, the label is left out, and two classes give one column, for the second.
"""

import onnx_ir as ir

from shortlist.compiler.network.source.graphs import NodeAdder, free_names

_MACHINE_LEARNING = "ai.onnx.ml"
_PASSES_ON = {"Identity", "Cast", "Reshape", "Squeeze", "Flatten"}


def keep_probabilities(model: ir.Model) -> tuple[str, ...]:
    """The names of the classes, if the graph is a classifier with a column for each."""
    graph = model.graph
    sources = {output: _source(output) for output in graph.outputs}
    labels = {output: found for output in sources if (found := _classes(sources[output]))}
    others = [output for output in sources if output not in labels]
    zipped = {output: node for output in others if (node := _zip_map(sources[output]))}
    if not others or not (labels or zipped):
        return ()
    classes = next(iter(labels.values()), None) or _listed(next(iter(zipped.values())))
    results = []
    for output in others:
        name, add = str(output.name), NodeAdder(graph, f"classes:{output.name}")
        scores = add("Identity", zipped[output].inputs[0] if output in zipped else output)
        if len(classes) == 2 and (output in zipped or len(others) == 1):
            scores = add("Gather", scores, [-1], axis=1)
        free_names(graph, [name])
        scores.name = name
        results.append(scores)
    graph.outputs.clear()
    graph.outputs.extend(results)
    return classes if len(others) == 1 else ()


def _source(value: ir.Value) -> ir.Value:
    while (node := value.producer()) and node.op_type in _PASSES_ON and node.inputs[0]:
        value = node.inputs[0]
    return value


def _zip_map(value: ir.Value) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and node.op_type == "ZipMap" else None


def _classes(value: ir.Value) -> tuple[str, ...]:
    """The classes that the value chooses among, if it is a predicted label."""
    node = value.producer()
    if node is None or node.domain != _MACHINE_LEARNING or value.index():
        return ()
    if node.op_type.endswith("Classifier"):
        return _listed(node)
    if node.op_type == "ArrayFeatureExtractor" and (choices := node.inputs[0]) is not None:
        known = choices.const_value
        if known is not None and not known.dtype.is_floating_point():
            return tuple(map(_text, known.numpy().ravel().tolist()))
    return ()


def _listed(node: ir.Node) -> tuple[str, ...]:
    lists = (held.value for name, held in node.attributes.items() if name.startswith("classlabels"))
    return tuple(_text(label) for labels in lists for label in labels)


def _text(label: object) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)
