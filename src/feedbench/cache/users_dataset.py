"""Checks, hashes and sizes a user's tf.data.Dataset, without running it to its end."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import tensorflow as tf

from feedbench.cache import size, tf_stages
from feedbench.data.states import digest
from feedbench.data.stored import spread_rows
from feedbench.errors import FeedbenchError
from feedbench.machine import memory
from feedbench.units import size_text

_RANDOM = re.compile(
    r"Random.*|Stateful(?!Partitioned).*|Rng.*|(Parameterized)?TruncatedNormal|Multinomial"
    r"|SampleDistortedBoundingBox.*|ShuffleAndRepeatDataset.*"
)
_WRITES_STATE = re.compile(r"Assign.*VariableOp|ResourceScatter.*")
_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_IGNORE_EXTERNAL_STATE = 1
_NAMING_ATTRIBUTES = ("metadata", "shared_name", "container", "config_proto", "token")
_DT_RESOURCE = 20
_SAMPLED = 128  # each is really decoded
_WAY_ON = "Cache it on disk instead, or cache less."


def checked_graph(dataset: Any) -> Any:
    """Returns the dataset's GraphDef, and refuses a dataset that is endless or random."""
    if not isinstance(dataset, tf.data.Dataset):
        raise FeedbenchError(f"cached takes a tf.data.Dataset, not {type(dataset).__name__}.")
    if not tf.executing_eagerly():
        raise FeedbenchError("Call cached eagerly: outside any tf.function, map or tf.Graph.")
    graph = graph_of(dataset)
    if _never_ends(dataset, graph):
        raise FeedbenchError(
            "This dataset never ends, so its cache would grow for ever. Call repeat after cached."
        )
    for node in nodes(graph):
        reshuffles = node.attr.get("reshuffle_each_iteration")
        if "Shuffle" in node.op and reshuffles and reshuffles.b:
            raise FeedbenchError(
                "This dataset shuffles, and a cache would keep one order for every epoch. Shuffle "
                "after cached, and give list_files shuffle=False. To store one random order on "
                "purpose, pass a seed and reshuffle_each_iteration=False."
            )
        if _RANDOM.fullmatch(node.op):
            raise FeedbenchError(
                f"This dataset draws random numbers ({node.op}), and a cache would keep the same "
                "draws for every epoch. Augment after cached."
            )
    # Only in functions: the graph itself assigns each variable its present value.
    if any(_WRITES_STATE.fullmatch(n.op) for each in graph.library.function for n in each.node_def):
        raise FeedbenchError(
            "This dataset changes a variable as it runs, as Keras's random layers do, and a cache "
            "would keep one pass for every epoch. Augment after cached."
        )
    return graph


def graph_of(dataset: Any) -> Any:
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(dataset),
            external_state_policy=_IGNORE_EXTERNAL_STATE,
        )
        return tf.compat.v1.GraphDef.FromString(serialized.numpy())
    except Exception as error:  # protobuf's errors have no useful base class
        raise FeedbenchError(
            f"This dataset's operations cannot be read, so a change to them would go unseen: "
            f"{error}. Build it from files, not from gigabytes of arrays."
        ) from error


def require_repeatable(graph: Any) -> None:
    """Refuses a graph from which another process could not make the same cache on disk."""
    for body in (graph.node, *(function.node_def for function in graph.library.function)):
        constants = {node.name: node.attr["value"].tensor for node in body if node.op == "Const"}
        for node in body:
            if node.op.startswith("CacheDataset"):
                raise FeedbenchError(
                    "This dataset has a cache of its own, which could pass on old samples. "
                    "Take that out, and keep only cached."
                )
            seeds = [constants.get(name.partition(":")[0]) for name in node.input[2:4]]
            if node.op.startswith("ShuffleDataset") and all(map(_is_zero, seeds)):
                raise FeedbenchError(
                    "This dataset shuffles with no seed, so a split made from it would differ "
                    "between runs, and their caches would overlap. Give shuffle a seed."
                )


def graph_digest(graph: Any) -> str:
    """Returns a digest of what a GraphDef computes, whatever its nodes and functions are named.

    `Dataset.fingerprint` leaves out the seeds that decide what a shuffle and a take keep.
    """
    functions = {function.signature.name: function for function in graph.library.function}

    @cache
    def of_function(name: str) -> str:
        if name not in functions:
            return name
        function = functions[name]
        arguments = {
            arg.name: f"{n} {arg.type}" for n, arg in enumerate(function.signature.input_arg)
        }
        outputs = [function.ret[arg.name] for arg in function.signature.output_arg]
        return of_nodes(function.node_def, arguments, outputs)

    def of_attributes(node: Any) -> Iterator[object]:
        for name, value in sorted(node.attr.items()):
            called = [value.func] if value.HasField("func") else value.list.func
            if called:
                yield name, [of_function(function.name) for function in called]
            elif (
                not name.startswith("_") and name not in _NAMING_ATTRIBUTES and not _is_handle(node)
            ):
                yield from (name, value.SerializeToString(deterministic=True))

    def of_nodes(nodes: Any, known: dict[str, str], outputs: list[str]) -> str:
        def of_input(reference: str) -> str:
            name, _, output = reference.lstrip("^").partition(":")
            return f"{known.get(name)} {output}"

        # In rounds, since a node may be listed before its inputs. A loop's nodes go in whole.
        waiting = list(nodes)
        while waiting:
            before = len(waiting)
            for node in waiting:
                if all(name.lstrip("^").partition(":")[0] in known for name in node.input):
                    inputs = map(of_input, node.input)
                    known[node.name] = digest([node.op, *of_attributes(node), *inputs])
            waiting = [node for node in waiting if node.name not in known]
            if len(waiting) == before:
                break
        return digest([*map(of_input, outputs), *sorted(known.values()), *waiting])

    return of_nodes(graph.node, {}, [])


def _is_handle(node: Any) -> bool:
    """Returns whether a node only points at some state, and says nothing of what is in it."""
    return bool(node.op == "Const" and node.attr["dtype"].type == _DT_RESOURCE)


def has_state(graph: Any) -> bool:
    return any(node.op == "VarHandleOp" or "Table" in node.op for node in graph.node)


def is_opaque(graph: Any) -> bool:
    """Returns whether a graph depends on Python code, or on state that it does not spell out."""
    handles = {node.name for node in graph.node if _is_handle(node)}
    users = [node.op for node in graph.node if handles & set(node.input)]
    hidden_state = any(not op.startswith("Shuffle") for op in users)
    return hidden_state or any(map(calls_python, nodes(graph)))


def calls_python(node: Any) -> bool:
    return node.op in _PYTHON


def predict(dataset: Any) -> float:
    """Returns the cache's bytes, or 0 for a dataset of unknown length or with no random access."""
    count, specs = int(dataset.cardinality()), tf.nest.flatten(dataset.element_spec)
    if count <= 0:
        return 0
    if all(map(_has_one_size, specs)):
        sizes = [sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)]
    else:
        rows = spread_rows(count, _SAMPLED).tolist()
        try:
            sizes = [tf_stages.element_bytes(tf.data.experimental.at(dataset, n)) for n in rows]
        except tf.errors.OpError:
            return 0
    return count * float(sum(sizes)) / len(sizes)


@tf_stages.without_autograph
def within_memory(dataset: Any, predicted: float) -> Any:
    """Refuses a dataset that is predicted not to fit, and stops any other before memory is out."""
    tensors, count = len(tf.nest.flatten(dataset.element_spec)), max(0, int(dataset.cardinality()))
    size.require_memory(size.memory_needed(predicted, tensors * count), _WAY_ON)
    free = memory.room().free
    message = f"The memory cache has filled the {size_text(free)} that was free. {_WAY_ON}"

    def add(held: Any, element: Any) -> tuple[Any, Any]:
        held += size.memory_needed(tf_stages.element_bytes(element), tensors)
        tf.debugging.Assert(held < free, [message])
        return held, element

    return dataset.scan(tf.constant(0, tf.float64), add)


def _never_ends(dataset: Any, graph: Any) -> bool:
    if dataset.cardinality() != tf.data.UNKNOWN_CARDINALITY:
        return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)
    # A filter or a bucketing step hides the length of an endless repeat before it.
    by_name = {node.name: node for node in graph.node}
    counts = [by_name[node.input[1]] for node in graph.node if node.op == "RepeatDataset"]
    endless = any(tf.make_ndarray(count.attr["value"].tensor) < 0 for count in counts)
    ends_early = ("Take", "Zip", "DirectedInterleave")
    return endless and not any(node.op.startswith(ends_early) for node in graph.node)


def _is_zero(constant: Any) -> bool:
    return constant is not None and not tf.make_ndarray(constant).any()


def _has_one_size(spec: Any) -> bool:
    dense = isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string
    return bool(dense and spec.shape.is_fully_defined())


def nodes(graph: Any) -> Iterator[Any]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def
