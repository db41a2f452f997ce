"""Compiling a program once for several fits that differ only in their variables and data, as members do."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from action_gap.nn.runtime.programs import earlier_twin

# They last as long as the process, as a worker fits one member after another.
_programs: dict[bytes, Any] = {}
_MOST_KEPT = 32


def shared(traced: Any) -> Callable[..., Any]:
    """A concrete function, or else its earlier twin, pointed at this one's variables for each call."""
    key, captures = _fingerprint(traced.graph.as_graph_def()), list(traced.captured_inputs)
    program = earlier_twin(_programs, key, traced, _MOST_KEPT)

    def call(*arguments: Any) -> Any:
        program.set_external_captures(captures)
        return program(*arguments)

    return call


def _fingerprint(graph: Any) -> bytes:
    """Of the operations, their constants and their wiring. Names are left out, as each trace numbers them anew."""
    functions = {function.signature.name: function for function in graph.library.function}

    @cache
    def of_function(name: str) -> bytes:
        function = functions[name]
        signature = function.signature
        results = [function.ret[output.name] for output in signature.output_arg]
        results += sorted(f"^{node}" for node in function.control_ret.values())
        return of_nodes(function.node_def, [argument.name for argument in signature.input_arg], results)

    def of_nodes(nodes: Sequence[Any], arguments: list[str], results: list[str]) -> bytes:
        numbers = {name: number for number, name in enumerate([*arguments, *(node.name for node in nodes)])}

        def wiring(edges: Sequence[str]) -> bytes:
            sources = [edge.partition(":") for edge in edges if not edge.startswith("^")]
            waits_for = sorted(numbers[edge[1:]] for edge in edges if edge.startswith("^"))
            return repr(([(numbers[name], port) for name, _, port in sources], waits_for)).encode()

        digest = hashlib.sha256(wiring(results))
        for node in nodes:
            digest.update(node.op.encode() + wiring(node.input))
            for name, value in sorted(node.attr.items()):
                if not name.startswith("_"):  # those are notes, such as a gradient's serial number
                    content = of_function(value.func.name) if value.HasField("func") else value.SerializeToString()
                    digest.update(name.encode() + content)
        return digest.digest()

    return of_nodes(graph.node, [], [])
