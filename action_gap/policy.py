"""What every policy offers, whether it is a table, a grid or a network."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from action_gap.errors import DataError
from action_gap.spec import Spec, listing
from action_gap.views import policy_html, policy_text


class Policy(ABC):
    """A rule that chooses actions from observations. A subclass sets `spec` and `irresolution`, and writes `decide`.

    To be stored in a run, a class also has a `kind`, `save` and `load` of its own, and is passed to `register_policy`.

    Attributes:
        spec: The observations and actions that it is for.
        irresolution: The number of environment steps for which each action is to be held.
        kind: The name under which runs store this class.
        neural: Whether the class loads a Keras model, which is then placed on the chosen device.
    """

    kind: ClassVar[str] = ""
    neural: ClassVar[bool] = False

    spec: Spec
    irresolution: int
    # `fit` and `learn` set it to the training data's `Support`, if that excludes any action.
    _support: Any = None
    # Added last to every value, in double precision: the part of them that the learner never saw.
    _offset: float = 0.0
    # Set for a fitted policy: from a DataFrame with the user's own columns to what `_read` gives. Any part may be None.
    _read_frame: Any = None

    @abstractmethod
    def decide(self, features: np.ndarray) -> np.ndarray:
        """The policy's actions as a dataset stores them: indices [B], or continuous values [B, A].

        Args:
            features: Flattened observations [B, D].
        """

    def __repr__(self) -> str:
        return policy_text(self)

    def _repr_html_(self) -> str | None:
        return policy_html(self)

    def save(self, folder: Path) -> None:
        """Write what `load` needs, as arrays or text. The run itself keeps the spec and the irresolution.

        Args:
            folder: The run folder that is being written.
        """
        raise NotImplementedError(f"{type(self).__name__} has no save")

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> "Policy":
        """The policy that `save` wrote.

        Args:
            folder: The run folder.
            spec: The spec that the policy had.
            irresolution: The irresolution that it had.
        """
        raise NotImplementedError(f"{cls.__name__} has no load")

    def choose(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """What `decide` gives, but only among the discrete actions that are allowed and that the policy's logs support.

        Where `decide` picks another action, a policy with values takes the best of those. Any other policy takes the
        one that its logs favour or else the first, unless it overrides this method.

        Args:
            features: Flattened observations [B, D].
            allowed: Booleans [B, A] that are true for the allowed actions. By default all are allowed.
        """
        chosen, kept = self.decide(features), self._kept(features, allowed)
        if kept is not None and len(rows := np.flatnonzero(~kept[np.arange(len(kept)), chosen])):
            chosen = np.array(chosen)
            chosen[rows] = self._second_choice(features[rows], kept[rows])
        return chosen

    def _read(self, observations: Any, allowed: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Features [B, D], a mask [B, A] or None, and the rows [B] of a DataFrame that are unlike any in training."""
        is_frame = self._read_frame is not None and hasattr(observations, "iloc")
        features, mask, unknown = self._read_frame(observations, allowed is not None) if is_frame else (None,) * 3
        if features is None or unknown is None:
            features = self.spec.flatten_batch(observations)
            unknown = np.zeros(len(features), bool)
        if (given := checked_mask(allowed, len(features), self.spec)) is not None:
            mask = given if mask is None else checked_mask(given & mask, len(features), self.spec)
        return features, mask, unknown

    def _raise_values(self, amount: float) -> None:
        object.__setattr__(self, "_offset", self._offset + amount)  # a user's class may be frozen

    def _kept(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray | None:
        return allowed if self._support is None else self._support.supported(features, allowed)

    def _second_choice(self, features: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return (allowed if self._support is None else self._support.probabilities(features, allowed)).argmax(axis=1)

    def act(self, observations: Any, allowed: Any = None) -> np.ndarray:
        """The policy's actions [B, ...], each ready for the environment's `step`.

        Args:
            observations: A batch of observations, in any form that `Spec.flatten_batch` takes. A fitted policy also
                takes a DataFrame with the columns that its dataset was imported from.
            allowed: A flag for each discrete action, either [B, A] or one row [A] for all observations. If the
                policy was fitted with masks, a DataFrame needs these or its own columns of flags, and both are obeyed.
        """
        features, mask, _ = self._read(observations, allowed)
        return self.spec.actions.decode(self.choose(features, mask))


class ValuePolicy(Policy):
    """A policy that gives every discrete action a value and takes the largest. A subclass writes `_values`."""

    @abstractmethod
    def _values(self, features: np.ndarray) -> np.ndarray:
        """The value [B, A] of each action, in reward units. Subclasses write this, and callers use `q_values`.

        Args:
            features: Flattened and checked observations [B, D].
        """

    def q_values(self, observations: Any, allowed: Any = None) -> np.ndarray:
        """The value [B, A] of each action, in reward units.

        An action is worth -inf if it is forbidden, or if the training data never or almost never took it in such
        states.

        A table or a dataset carries its own flags, and both they and `allowed` must allow an action. An array has none,
        so pass `allowed` wherever an action may be forbidden. An action is held only while it is allowed.

        Args:
            observations: A batch of observations, in any form that `Spec.flatten_batch` takes. A fitted policy also
                takes a DataFrame with the columns that its dataset was imported from.
            allowed: A flag for each action, either [B, A] or one row [A] for all observations.
        """
        features, mask, unknown = self._read(observations, allowed)
        values = self._allowed_values(features, mask)
        values = np.where(unknown[:, None], -np.inf, values) if unknown.any() else values
        return np.asarray(values, np.float64) + self._offset if self._offset else values

    def _allowed_values(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        values = self._values_among(features, self._kept(features, allowed))
        # Support only narrows a choice: it gives way where none of its actions has a value.
        if self._support is not None and (stuck := np.isneginf(values).all(axis=1)).any():
            values[stuck] = self._values_among(features[stuck], None if allowed is None else allowed[stuck])
        return values

    def _values_among(self, features: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        values = self._values(features)
        return values if mask is None else np.where(mask, values, -np.inf)

    def _unshrunk(self, features: np.ndarray) -> np.ndarray | None:
        """For a table, [3, B, A]: values with no shrinking, their least variance, and those values less later luck."""
        return None

    def choose(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        if type(self).decide is ValuePolicy.decide:
            return best_allowed(self._allowed_values(features, allowed), allowed)
        return super().choose(features, allowed)  # a subclass's own rule stands wherever it may

    def _second_choice(self, features: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return best_allowed(self._values_among(features, allowed), allowed)

    def decide(self, features: np.ndarray) -> np.ndarray:
        return self._allowed_values(features, None).argmax(axis=1)


class ContinuousValuePolicy(Policy):
    """A policy with continuous actions that can also say what any given action is worth.

    A subclass sets `action_range`, and writes `decide` and `_action_values`.

    Attributes:
        action_range: The lowest and highest actions [A] at which its values can be trusted, usually those of its
            training data. Both are finite, and no search for the best action leaves them.
    """

    action_range: tuple[np.ndarray, np.ndarray]

    @abstractmethod
    def _action_values(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The value [B] of each action at its state. Subclasses write this, and callers use `action_values`.

        Args:
            features: Flattened and checked observations [B, D], in float32.
            actions: One action [B, A] for each, in float32.
        """

    def trusted_range(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest actions [B, A] to search at each state. A subclass may narrow `action_range`.

        Args:
            features: Flattened observations [B, D].
        """
        low, high = (np.tile(bound, (len(features), 1)) for bound in self.action_range)
        return low, high

    def action_values(self, observations: Any, actions: Any) -> np.ndarray:
        """The value [B] of each action at its state, in reward units.

        Args:
            observations: A batch of observations, in any form that `Spec.flatten_batch` takes. A fitted policy also
                takes a DataFrame with the columns that its dataset was imported from.
            actions: One action [B, ...] for each.
        """
        features, actions = self._read(observations, None)[0], np.asarray(actions, np.float32)
        shape = (len(features), len(self.action_range[0]))
        if actions.shape[:1] != shape[:1] or actions.size != shape[0] * shape[1] or not np.isfinite(actions).all():
            raise DataError(f"Expected one finite action for each observation, of shape {shape}, not {actions.shape}.")
        return np.asarray(self._action_values(features, actions.reshape(shape)), np.float64) + self._offset


def best_allowed(values: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """The index [B] of the largest allowed value [B, A]. It is allowed even where every value is -inf."""
    if allowed is None:
        return values.argmax(axis=1)
    best = np.where(allowed, values, -np.inf).argmax(axis=1)
    return np.where(allowed[np.arange(len(best)), best], best, allowed.argmax(axis=1))


def checked_mask(allowed: Any, rows: int, spec: Spec) -> np.ndarray | None:
    """A user's flags as booleans [B, A]."""
    if allowed is None:
        return None
    count = spec.discrete_actions("allowed=").count
    wanted = f"allowed needs a flag (true or false, 1 or 0) for each of the {count} actions"
    try:
        flags = np.asarray(allowed, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{wanted}.") from None
    if flags.shape not in ((count,), (rows, count)):
        raise DataError(f"{wanted}: shape {(rows, count)} or {(count,)}, not {flags.shape}.")
    if ((flags != 0) & (flags != 1)).any():
        raise DataError(f"{wanted}, and holds other values.")
    mask = np.broadcast_to(flags == 1, (rows, count))
    if len(empty := np.flatnonzero(~mask.any(axis=1))):
        raise DataError(f"No action is allowed at row(s) {listing(empty.tolist())}. Allow at least one in each.")
    return mask
