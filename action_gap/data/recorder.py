"""Logging episodes one step at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.errors import DataError, brief
from action_gap.pictures import Reel
from action_gap.spec import Picture, Spec


class Recorder:
    """Collects steps into a `Memory`, and refuses an observation that does not continue the last step.

    Args:
        spec: With one, observations may be dicts or tuples, and discrete actions are indices. Without one, both are
            inferred as in `Memory.from_arrays`.
        metadata: Where the steps come from.
    """

    def __init__(self, spec: Spec | None = None, *, metadata: Metadata | None = None) -> None:
        self._spec = spec
        self._metadata = metadata
        self._rows: list[dict[str, Any]] = []
        self._extras: list[Mapping[str, Any]] = []
        self._masks: list[tuple[np.ndarray, np.ndarray]] = []
        self._episode = 0
        self._expected: np.ndarray | None = None
        self._picture = spec.picture if spec else None
        self._reel: Reel | None = None

    def add(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        allowed: Any = None,
        next_allowed: Any = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Log one step. Either flag ends the episode.

        Args:
            observation: The state in which the action was taken.
            action: The action.
            reward: What it earned.
            next_observation: The state that it reached.
            terminated: Whether the task ended, so that nothing more can be earned.
            truncated: Whether the episode was cut short, as by a time limit.
            allowed: A flag for each discrete action, true if `observation` allows it. Give it on every step or on none.
            next_allowed: The same for `next_observation`. It matters only on an episode's last step.
            extras: Values of further columns, by name. A column is null on the steps that leave it out.
        """
        features, reached = self._features(observation), self._features(next_observation)
        if self._expected is not None and not np.array_equal(features, self._expected, equal_nan=True):
            raise DataError(
                f"Row {len(self._rows)} does not continue episode {self._episode}: its observation is not the "
                "last step's next observation. After a reset, set terminated or truncated, or call end_episode()."
            )
        masks = self._checked_masks(action, allowed, next_allowed)
        left, kept = self._kept(features, reached)
        self._rows.append(
            {
                "observations": left,
                "actions": np.array(action),
                "rewards": float(reward),
                "next_observations": kept,
                "terminated": bool(terminated),
                "truncated": bool(truncated),
                "episode": self._episode,
            }
        )
        self._extras.append({name: np.asarray(value).tolist() for name, value in (extras or {}).items()})
        self._masks += masks
        self._expected = reached
        if terminated or truncated:
            self.end_episode()

    def end_episode(self) -> None:
        """End the open episode, if there is one. Without a flag it counts as truncated."""
        self._episode += self._expected is not None
        self._expected = None

    def memory(self) -> Memory:
        """Everything logged so far. An open episode is included as truncated."""
        if not self._rows:
            raise DataError("No step has been logged yet.")
        try:
            arrays = {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}
        except ValueError as error:
            raise DataError("The logged observations or actions change shape from step to step.") from error
        if self._reel:
            pictures = self._reel.pictures()
            arrays |= {name: pictures[arrays[name]] for name in ("observations", "next_observations")}
        if self._masks:
            arrays["allowed"], arrays["next_allowed"] = np.array(self._masks).swapaxes(0, 1)
        names = dict.fromkeys(name for row in self._extras for name in row)
        extras = {name: [row.get(name) for row in self._extras] for name in names}
        return Memory.from_arrays(**arrays, extras=extras, spec=self._spec, metadata=self._metadata)

    def _checked_masks(self, action: Any, allowed: Any, next_allowed: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        row = len(self._rows)
        if allowed is None and next_allowed is None and not self._masks:
            return []
        if allowed is None or len(self._masks) < row:
            raise DataError(f"Give allowed on every step or on none. Row {row if allowed is None else 0} lacks it.")
        now = np.array(allowed)
        later = np.zeros_like(now) if next_allowed is None else np.array(next_allowed)
        shape = self._masks[0][0].shape if self._masks else (now.size,)
        if any(mask.shape != shape or not np.isin(mask, (0, 1)).all() for mask in (now, later)):
            raise DataError(f"Row {row} needs a flag (true or false, 1 or 0) for each action, as many on every step.")
        # Refused now, while the steps so far can still be saved. Without a spec, actions have no indices yet.
        if not now.any():
            raise DataError(f"No action is allowed at row {row}. Allow at least the logged one.")
        if self._spec and np.isin(action, np.flatnonzero(now == 0)).any():
            raise DataError(f"The logged action is forbidden at row {row}. Correct the flags or the action.")
        return [(now == 1, later == 1)]

    def _kept(self, left: np.ndarray, reached: np.ndarray) -> tuple[Any, Any]:
        """Features as they are, and pictures as their places in the reel."""
        if not (picture := self._picture):
            return left, reached
        if not left.shape == reached.shape == picture.shape:
            raise DataError(
                f"Row {len(self._rows)} has an observation that is not of shape {picture.shape}, as before."
            )
        self._reel = self._reel or Reel(picture.shape, picture.dtype)
        (first,), (second,) = self._reel.add_steps(left[None], reached[None])
        return first, second

    def _features(self, observation: Any) -> np.ndarray:
        try:
            if self._spec:
                return self._spec.flatten(observation)
            values = np.array(observation)
            if not self._rows:
                self._picture = Picture.of(values.shape, values.dtype)
            return self._picture.cast(values) if self._picture else values.astype(np.float64)
        except DataError as error:
            raise DataError(f"Row {len(self._rows)}: {error}") from error
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DataError(
                f"Row {len(self._rows)} has an observation that cannot be read ({brief(error)}). Dict and tuple "
                "observations need a spec that describes them: see spec_from_spaces."
            ) from error
