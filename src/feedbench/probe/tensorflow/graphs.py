"""Reads what a TensorFlow graph does from its operations, and changes nothing in it."""

from __future__ import annotations

import re
from typing import Any, Iterable, Iterator

_APPLIES = re.compile(r"(Resource)?(Sparse)?Apply|.*(Grad(V\d)?|Backprop\w*)$")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients)(_\d+)?/")
_DRAWS = re.compile(r"Random(?!Dataset|IndexShuffle)|TruncatedNormal|Multinomial|SampleDistorted")
_GENERATOR_STATE = ("RngReadAndSkip", "RngSkip")
CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def nested(graph: Any) -> Iterator[Any]:
    """Yields the NodeDefs of the functions that a graph calls, such as a condition's branches."""
    for function in list(graph._functions.values()):
        yield from definition(function).node_def


def definition(function: Any) -> Any:
    return getattr(function, "cached_definition", None) or function.definition


def names_and_types(graph: Any) -> list[tuple[str, str]]:
    own = [(op.name, op.type) for op in graph.get_operations()]
    return own + [(node.name, node.op) for node in nested(graph)]


def trains(nodes: Iterable[tuple[str, str]]) -> bool:
    return any(_APPLIES.match(kind) or _GRADIENT_SCOPE.search(name) for name, kind in nodes)


def needed_for(ops: Iterable[Any], fed: Any = (), by_value: bool = False) -> set[Any]:
    """Returns the operations that run to give `ops`, where the tensors named in `fed` are given.

    `by_value` leaves out control edges, which a function's outputs have from all that is stateful.
    """
    found, left = set(), list(ops)
    while left:
        op = left.pop()
        if op not in found:
            found.add(op)
            left += [each.op for each in op.inputs if not fed or each.name not in fed]
            left += () if by_value else op.control_inputs
    return found


def callback_tokens(graph: Any) -> list[str]:
    own = [op.get_attr("token") for op in graph.get_operations() if op.type in CALLBACKS]
    inner = [node.attr["token"].s for node in nested(graph) if node.op in CALLBACKS]
    return [token.decode() for token in own + inner]


def randomness(graph: Any) -> tuple[str | None, str | None]:
    """Returns the operation with which a dataset's function alters an element afresh at each call,
    and one that would if its seed were not a constant. Noise made from nothing is no augmentation.
    """
    element = {each.op for each in graph.inputs[: len(graph.inputs) - len(graph.captures)]}
    fresh = fixed = None
    for output in graph.outputs:
        ops = needed_for([output.op], by_value=True)
        if ops & element:
            for op in sorted(ops, key=lambda each: each.name):
                fresh = fresh or _fresh_draw(graph, op)
                if _is_stateless_draw(op.type) and _has_constant_seed(op):
                    fixed = op.type
    return fresh, fixed


def draw_seeds(graph: Any) -> list[tuple[int, int]]:
    """Returns each random operation's seeds: zeros if it has none, or takes them as an input."""
    own = [op.node_def for op in graph.get_operations() if _DRAWS.search(op.type)]
    nodes = own + [node for node in nested(graph) if _DRAWS.search(node.op)]
    attrs = (node.attr for node in nodes)
    return [(each["seed"].i, each["seed2"].i) if "seed2" in each else (0, 0) for each in attrs]


def _is_stateless_draw(kind: str) -> bool:
    return kind.startswith("Stateless") and bool(_DRAWS.search(kind))


def _has_constant_seed(op: Any) -> bool:
    seeds = [each for arg, each in zip(op.op_def.input_arg, op.inputs) if arg.name == "seed"]
    ops = needed_for([seed.op for seed in seeds], by_value=True)
    return bool(ops) and not any(each.type == "Placeholder" or each._is_stateful for each in ops)


def _fresh_draw(graph: Any, op: Any) -> str | None:
    kinds = {op.type}
    if op.type.endswith(("PartitionedCall", "If", "While", "Case")):
        kinds = _called(graph, op.node_def, set())
        stepped = kinds.intersection(("AssignVariableOp", *_GENERATOR_STATE))
    elif _is_stateless_draw(op.type):  # Keras and tf.random.Generator keep the seed in a variable
        before = {each.type for each in needed_for([op], by_value=True)}
        stepped = before.intersection(("ReadVariableOp", *_GENERATOR_STATE))
    else:
        stepped = set()
    draws = [kind for kind in sorted(kinds) if _DRAWS.search(kind)]
    return next((kind for kind in draws if stepped or not _is_stateless_draw(kind)), None)


def _called(graph: Any, node: Any, seen: set[str]) -> set[str]:
    kinds = set()
    for attr in node.attr.values():
        for name in (attr.func.name, *(each.name for each in attr.list.func)):
            function = graph._get_function(name) if name and name not in seen else None
            seen.add(name)
            for inner in definition(function).node_def if function else ():
                kinds |= {inner.op, *_called(graph, inner, seen)}
    return kinds
