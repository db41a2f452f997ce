"""The variables that an agent resumes from, among them those that the user made before training began."""

from contextlib import AbstractContextManager
from typing import Any

import keras

from action_gap.agents.configs import AgentConfig
from action_gap.errors import UsageError
from action_gap.nn.optimizing import refuse_unless_new
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.runtime.variables import collecting, restore, values_of


class AgentVariables:
    """Build the agent inside `collecting()`."""

    def __init__(self, config: AgentConfig, device: str) -> None:
        networks = [getattr(config, role, None) for role in ("actor_network", "critic_network")]
        self._variables = [variable for network in networks for variable in getattr(network, "variables", ())]
        # An optimizer has its step count and rate from the start, and makes its moments only when it is built.
        self._counts_and_rates = []
        for role in ("actor_optimizer", "critic_optimizer"):
            if (optimizer := getattr(config, role, None)) is not None:
                refuse_unless_new(optimizer)
                _refuse_other_device(role, optimizer, device)
                self._counts_and_rates += optimizer.variables

    def collecting(self) -> AbstractContextManager[None]:
        return collecting(self._variables)

    def state(self) -> dict[str, Any]:
        return {"variables": values_of(self._variables), "optimizers": values_of(self._counts_and_rates)}

    def restore(self, state: dict[str, Any]) -> None:
        restore(self._variables, state["variables"])
        restore(self._counts_and_rates, state["optimizers"])


def _refuse_other_device(role: str, optimizer: Any, device: str) -> None:
    """JAX moves a variable to where it is used, and TensorFlow cannot."""
    if keras.config.backend() == "tensorflow" and (home := device_of(optimizer)) != device:
        raise UsageError(f"{role} lives on {home}, not {device}. Make it inside `with keras.device({device[1:]!r}):`.")
