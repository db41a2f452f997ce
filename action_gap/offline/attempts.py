"""Fitting values by iteration: freely at first, and again more firmly if they run away.

The firmer fit takes half of the steps, and values no next state above a ceiling. Mostly it also leans: a clone of the
behaviour gives each action's chance, and the policy picks the best of value plus a strength times the log of that. The
best action's value is then still that of the policy, but the others' include the penalty. The causes are:

- runaway: values pass what the logs bear out, or narrow logs' starts are valued above what their rule earns.
- drift: the same in broad logs that never terminate, where optimism lifts all values alike. That fit does not lean.
- guesses: the fit has learned narrow logs by heart. That fit has no ceiling.
- ties: many gaps are smaller than narrow logs can tell. The finished fit leans, and none is done again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.actor_critic import Actor
from action_gap.nn.constraint import LeaningValues
from action_gap.nn.network_policy import NetworkPolicy
from action_gap.nn.value_policy import CategoricalValuePolicy
from action_gap.offline.bc import chances_by, cloned_behaviour
from action_gap.offline.bootstrap import BootstrapLearner, Restraints, next_value_bounds, run_updates, value_scale
from action_gap.offline.configs import BcConfig, BootstrapConfig
from action_gap.offline.earnings import Earnings
from action_gap.offline.habits import Habits, Leaning
from action_gap.offline.interface import Fitted, RunawayError, Train
from action_gap.offline.objective import Objective
from action_gap.offline.value_networks import build_model

MakeLearner = Callable[[Any, CategoricalValuePolicy, Restraints], BootstrapLearner]

_MOST_CLONING_EPOCHS = 200
# Over fewer steps than this, a few wrongly broken ties cost little.
_LONG = 12
_PENALISED = "include a penalty on actions that the logs seldom take, so the gaps are not estimates of the true gaps."
_CAVEATS = {
    "n_step": "With --n-step, values count on the logs' own behaviour for all but the first of those steps, so the "
    "gaps are not estimates of the true gaps.",
    "runaway": f"Fitted freely, the values ran away from what logged episodes earned. Fitted again, they {_PENALISED}",
    "drift": "Fitted freely, the values drifted above what logged episodes earned. Fitted again, they have a ceiling, "
    "which may shrink the gaps of the best states, so those are not estimates of the true gaps.",
    "guesses": f"Fitted freely, the values of untried actions were guesses. Fitted again, they {_PENALISED}",
    "ties": f"These logs mostly follow one rule, and many gaps are too small for them to tell. The values {_PENALISED}",
}


def fit_values(
    config: BootstrapConfig,
    memory: Memory,
    train: Train,
    make_learner: MakeLearner,
    objective: Objective,
    phase: str = "values",
    **head: Any,
) -> Fitted:
    """`make_learner` takes a config, a new model with that `head`, and its restraints."""
    if config.n_step > 1:
        objective = replace(objective, caveat=objective.caveat or _CAVEATS["n_step"])
    attempts = _Attempts(config, memory, train, make_learner, objective, phase, head)
    fitted, learner = attempts.begun()
    # One step compounds no error, and an unknown operator's values can be held against nothing.
    is_checked = config.guards and not memory.terminated.all() and objective.slack < math.inf
    try:
        check = partial(attempts.check, fitted) if is_checked else None
        run_updates(learner, config, memory, train, phase, fitted, check, attempts.constants_of(learner))
        if is_checked and memory.spec.picture:
            attempts.check_by_clone(fitted)
    except RunawayError:
        return attempts.after_runaway(fitted)
    if not is_checked or not (needed := attempts.leaning_needed_by(fitted)):
        return fitted
    strength, is_guessing = needed
    return attempts.firm("guesses", math.inf, strength) if is_guessing else attempts.with_ties_broken(fitted, strength)


@dataclass(frozen=True)
class _Attempts:
    config: BootstrapConfig
    memory: Memory
    train: Train
    make_learner: MakeLearner
    objective: Objective
    phase: str
    head: dict[str, Any]

    def begun(self) -> tuple[Fitted, BootstrapLearner]:
        learner = self.make_learner(self.config, self._model(), self._restraints())
        return self._fitted(learner), learner

    def constants_of(self, learner: BootstrapLearner) -> str | None:
        """All that a member's update depends on besides variables. None if it has code that we cannot vouch for."""
        if (
            not self.config.members
            or self.memory.spec.picture
            or type(learner) is not BootstrapLearner
            or any(map(callable, vars(self.config).values()))
        ):
            return None
        embedding = learner.model.embedding and learner.model.embedding.get_config() | {"name": None}
        model = learner.model.get_config() | {"seed": None, "embedding": embedding}
        return repr((replace(self.config, seed=0), self.objective, model, self._restraints()))

    def after_runaway(self, fitted: Fitted) -> Fitted:
        """Narrow logs vouch only for their own rule, and broad ones for whatever their rewards bear out."""
        ceiling = self._habits.ceiling()
        if self._habits.is_narrow:
            return self.firm("runaway", ceiling, 0.0)
        borne_out = self.train.remember(lambda: (claim := self._earnings.claim(fitted.policy)) and claim.most)
        ceiling = ceiling if borne_out is None else max(ceiling, borne_out)
        # Optimism changes the gaps where it is a reason to put off the end. Elsewhere it mostly lifts all values alike.
        if self.memory.terminated.any():
            return self.firm("runaway", ceiling, 0.0)
        return self.firm("drift", ceiling, None)

    def firm(self, cause: str, ceiling: float, least_strength: float | None) -> Fitted:
        """A new fit, which leans towards the logs' usual actions unless `least_strength` is None."""
        config = replace(self.config, steps=max(self.config.steps // 2, 1))
        model, restraints = self._model(), self._restraints()
        restraints = restraints._replace(high=min(max(ceiling, restraints.low), restraints.high))
        if least_strength is not None:
            restraints = restraints._replace(leaning=self._leaning(model), least_strength=least_strength)
        learner = self.make_learner(config, model, restraints)
        fitted = _penalised(self._fitted(learner), cause)
        run_updates(learner, config, self.memory, self.train, f"{self.phase}, more firmly", fitted)
        return fitted

    def leaning_needed_by(self, fitted: Fitted) -> Leaning | None:
        policy, objective = fitted.policy, fitted.objective
        assert isinstance(policy, NetworkPolicy) and objective is not None
        # Any other model keeps to the logs already.
        if self._trusts_extrapolation or not isinstance(policy.model, CategoricalValuePolicy):
            return None
        if self._lookahead < _LONG:
            return None
        habits = self._habits  # it may train a clone, which `remember` does not allow
        return self.train.remember(lambda: habits.leaning(policy, objective, self.train.held_out))

    def with_ties_broken(self, fitted: Fitted, strength: float) -> Fitted:
        assert isinstance(fitted.policy, NetworkPolicy)
        leaning = self._leaning(fitted.policy.model)
        leaning.strength.assign(strength)
        fitted.policy.use(leaning)
        return _penalised(fitted, "ties")

    def check(self, fitted: Fitted, step: int) -> None:
        """Values start near 0, and are judged once they have had the time to take in all the steps that count."""
        is_last = step == self.config.steps
        if self._lookaheads(step) < 1 and not is_last:
            return
        claim = self._earnings.claim(fitted.policy)
        # Only a finished policy's departures from the logs are fit to be judged.
        is_judged = is_last and self._judges_promises and not self.memory.spec.picture
        if (claim and claim.has_run_away) or (is_judged and self._promises_too_much(self._habits, fitted)):
            raise RunawayError(f"The values ran away by step {step:,}.")

    def check_by_clone(self, fitted: Fitted) -> None:
        """For pictures, a clone tells the logs' usual actions, and it can be trained only between phases."""
        if self._judges_promises and self.train.remember(partial(self._promises_too_much, self._habits, fitted)):
            raise RunawayError("The values ran away.")

    def _promises_too_much(self, habits: Habits, fitted: Fitted) -> bool:
        policy: Any = fitted.policy
        return bool(habits.promises_too_much(policy, math.exp(-self._lookaheads(self.config.steps) / 2)))

    def _lookaheads(self, steps: int) -> float:
        return steps * self.config.polyak / self._lookahead

    @property
    def _judges_promises(self) -> bool:
        return self._lookaheads(self.config.steps) >= 1 and not self._trusts_extrapolation

    def _leaning(self, model: CategoricalValuePolicy) -> LeaningValues:
        return LeaningValues(model, self._clone)

    @cached_property
    def _clone(self) -> Actor:
        return cloned_behaviour(self.config, self.memory, self.train, BcConfig.hidden, _MOST_CLONING_EPOCHS)

    def _model(self) -> CategoricalValuePolicy:
        scale = value_scale(self._scaling_data)
        return build_model(self.config, self._whole or self.memory, self._data.action, scale, self._rows, **self.head)

    def _restraints(self) -> Restraints:
        return Restraints(*next_value_bounds(self.config, self._scaling_data, self.objective.slack), self._rows)

    def _fitted(self, learner: BootstrapLearner) -> Fitted:
        policy = NetworkPolicy(learner.served, learner.model.stages * self.memory.irresolution)
        return Fitted(policy, replace(self.objective, scale=learner.model.scale))

    @property
    def _trusts_extrapolation(self) -> bool:
        return self.config.min_support == 0

    @cached_property
    def _data(self) -> Transitions:
        return self.memory.transitions(self.config.gamma)

    @property
    def _whole(self) -> Memory | None:
        """Members take their scales and bounds from the same rows, so that one compiled update serves them all."""
        return self.train.whole if self.config.members else None

    @cached_property
    def _scaling_data(self) -> Transitions:
        return self._whole.transitions(self.config.gamma) if self._whole else self._data

    @property
    def _rows(self) -> int:
        return len(self._scaling_data.action) // (2 if self._whole else 1)

    @cached_property
    def _lookahead(self) -> float:
        """About how many steps count towards a value."""
        return 1 / (1 - float(self._data.discount.mean()))

    @cached_property
    def _earnings(self) -> Earnings:
        return Earnings(self.memory, self.config.gamma, self.objective.slack, self.config.seed)

    @cached_property
    def _habits(self) -> Habits:
        chances = chances_by(self._clone) if self.memory.spec.picture else self.train.behaviour.probabilities
        return Habits(self._earnings, chances, self._lookahead)


def _penalised(fitted: Fitted, cause: str) -> Fitted:
    assert fitted.objective is not None
    objective = replace(fitted.objective, caveat=fitted.objective.caveat or _CAVEATS[cause])
    return replace(fitted, objective=objective, details={"penalised_for": cause}, warnings=[_CAVEATS[cause]])
