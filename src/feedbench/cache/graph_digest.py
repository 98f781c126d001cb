"""A digest of what a GraphDef computes, whatever its nodes and functions happen to be named.

`Dataset.fingerprint` will not do: it leaves out the seeds that decide what a shuffle and take keep.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from feedbench.cache.states import digest

_NAMING_ATTRIBUTES = ("metadata", "shared_name", "container", "config_proto", "token")
_DT_RESOURCE = 20


def of_graph(graph: Any) -> str:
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
                not name.startswith("_") and name not in _NAMING_ATTRIBUTES and not is_handle(node)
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


def is_handle(node: Any) -> bool:
    """A constant that only points at some state, and says nothing of what is in it."""
    return bool(node.op == "Const" and node.attr["dtype"].type == _DT_RESOURCE)
