"""Agents that learn in an environment. Importing this package does not load Keras."""

import importlib
from typing import Any, NamedTuple

from action_gap.agents import configs
from action_gap.agents.interface import Loop
from action_gap.envs.stream import Stream
from action_gap.errors import DataError
from action_gap.options import one_of
from action_gap.spec import Spec

CONTINUOUS, DISCRETE = "continuous", "discrete"


class AgentKind(NamedTuple):
    """An agent's options, its class in this package as `module.Class`, and the actions and states that it takes."""

    config: type[configs.AgentConfig]
    home: str
    actions: tuple[str, ...]
    pictures: bool = False

    def start(self, config: configs.AgentConfig, stream: Stream, state: dict[str, Any] | None = None) -> Loop:
        """Build the agent, inside the loop that its options belong to, on the device whose scope is open."""
        importlib.import_module("action_gap.nn")  # its settings must come before Keras loads
        from action_gap.agents.off_policy import OffPolicyLoop
        from action_gap.agents.on_policy import OnPolicyLoop

        module, name = self.home.split(".")
        agent = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        if isinstance(config, configs.OnPolicyConfig):
            return OnPolicyLoop(agent, config, stream)
        assert isinstance(config, configs.OffPolicyConfig)
        return OffPolicyLoop(agent, config, stream, state)


AGENTS = {
    "ddpg": AgentKind(configs.DdpgConfig, "ddpg.Ddpg", (CONTINUOUS,)),
    "td3": AgentKind(configs.Td3Config, "td3.Td3", (CONTINUOUS,)),
    "sac": AgentKind(configs.SacConfig, "sac.Sac", (CONTINUOUS,)),
    "ppo": AgentKind(configs.PpoConfig, "ppo.Ppo", (CONTINUOUS, DISCRETE)),
    "trpo": AgentKind(configs.TrpoConfig, "trpo.Trpo", (CONTINUOUS, DISCRETE)),
    "dpg": AgentKind(configs.DpgConfig, "dpg.Dpg", (CONTINUOUS,)),
    "svg": AgentKind(configs.SvgConfig, "svg.Svg", (CONTINUOUS,)),
    "dqn": AgentKind(configs.DqnConfig, "dqn.Dqn", (DISCRETE,), pictures=True),
}
AGENT = one_of(*AGENTS)


def refuse_unsuitable(agent: str, spec: Spec, env_id: str) -> None:
    kind = DISCRETE if spec.discrete else CONTINUOUS
    if spec.picture and not (AGENTS[agent].pictures and kind in AGENTS[agent].actions):
        able = " or ".join(name for name, other in AGENTS.items() if other.pictures)
        problem = "pictures" if spec.discrete else "pictures with continuous actions"
        raise DataError(
            f"{agent} does not take {problem}, which {env_id} has. Only {able} takes pictures, with discrete actions. "
            "To give any agent a small picture as features, wrap it in gymnasium.wrappers.FlattenObservation."
        )
    if kind not in AGENTS[agent].actions:
        others = ", ".join(name for name, other in AGENTS.items() if kind in other.actions)
        raise DataError(f"{agent} does not take {kind} actions, which {env_id} has. Choose one of {others}.")
