"""A traced function with its constants taken out, so that fits which differ only in those can be one program."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend import core

from action_gap.nn.runtime import Tensor


class Template:
    """`template(template.constants, *arguments)` is `function(*arguments)`, for arguments shaped like the `example`.

    Templates with the same `key` give the same results from the same constants. Constants inside a branch or an inner
    loop stay where they are, and so are part of the key.
    """

    def __init__(self, function: Callable[..., Any], *example: Any) -> None:
        traced, result = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*example)
        self.constants = [np.asarray(constant) for constant in traced.consts]
        holders = list(traced.jaxpr.constvars)

        def lifted(operand: Any) -> Any:
            if not isinstance(operand, core.Literal):
                return operand
            form: Any = operand.aval
            self.constants.append(np.asarray(operand.val, form.dtype))
            holders.append(core.Var(form))
            return holders[-1]

        steps = [step.replace(invars=list(map(lifted, step.invars))) for step in traced.jaxpr.eqns]
        self._graph, self._structure = traced.jaxpr.replace(constvars=holders, eqns=steps), jax.tree.structure(result)
        self._shapes = jax.tree.map(
            lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), (self.constants, *example)
        )

    @cached_property
    def key(self) -> Any:
        text = jax.jit(self.__call__, keep_unused=True).lower(*self._shapes).as_text()
        # The text has only a number for a call back into Python, and only a shape for an inner function's large table.
        return object() if "callback" in text or "jax.const" in text else hashlib.sha256(text.encode()).digest()

    def __call__(self, constants: Sequence[Tensor], *arguments: Any) -> Any:
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self._graph, list(constants)))
        return jax.tree.unflatten(self._structure, run(*jax.tree.leaves(arguments)))
