"""The options of dataset generation, and the defaults that depend on the environment."""

from dataclasses import dataclass, replace
from typing import Self

from action_gap.common_options import reference_returns_option
from action_gap.errors import UsageError
from action_gap.options import COUNT, FLAG, FRACTION, SEED, Options, option, real, several, whole
from action_gap.policy import Policy
from action_gap.spec import MAX_ACTIONS

BEHAVIOURS = RANDOM_NET, UNIFORM, USUAL = "random-net", "uniform", "usual"


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    hold: int | None = option(None, COUNT, "Steps to hold each decision. [default: 10 for pendulum, else 1]")
    epsilon: float = option(0.0, FRACTION, "Chance that a decision is uniformly random.")
    noise: float = option(
        0.0,
        real(lambda spread: spread == 0 or 1e-4 <= spread <= 100, "from 0.0001 to 100, or 0"),
        "Spread of Gaussian noise on continuous actions, in half ranges. It is truncated at the bounds.",
    )
    bins: int | None = option(
        None, whole(2, MAX_ACTIONS), "Even levels for each continuous action. [default: 2 for pendulum]"
    )
    continuous: bool = option(False, FLAG, "Keep pendulum's torque continuous.")
    balance: bool | None = option(
        None,
        FLAG,
        "Keep only episodes whose mean action is in the middle third. [default: for pendulum's random networks]",
    )
    counterfactual: tuple[int, ...] | None = option(
        None,
        several(whole(1, 100_000), 16).or_word("none", ()),
        "Horizons, in decisions, of the counterfactual columns. [default: 1,5,10 for pendulum, else none]",
    )
    reference_returns: tuple[float, float] | None = reference_returns_option()
    seed: int = option(0, SEED, "The same seed gives the same table.")

    def completed(self, reference: bool, behaviour: str, policy: Policy | None) -> Self:
        """Fill in what was left open: from the reference recipe for `pendulum`, else plainly."""
        if self.continuous and (self.bins or self.balance or self.counterfactual):
            raise UsageError("Continuous actions cannot go with --bins, --balance or --counterfactual.")
        if policy and (self.bins or self.continuous):
            raise UsageError("A run brings its own actions, so they cannot be cut into --bins or made continuous.")
        discrete_reference = reference and (policy.spec.discrete if policy else not self.continuous)
        defaults = {
            "hold": policy.irresolution if policy else (10 if reference else 1),
            "bins": 2 if discrete_reference and not policy else None,
            "balance": discrete_reference and behaviour == RANDOM_NET,
            "counterfactual": (1, 5, 10) if discrete_reference else (),
        }
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})  # type: ignore[arg-type]
