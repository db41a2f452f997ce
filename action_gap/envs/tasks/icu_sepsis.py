"""ICU-Sepsis, by Kartik Choudhary, Dhawal Gupta and Philip S. Thomas (2024, MIT licence), from their own tables."""

import importlib.util
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import sparse

from action_gap.backends import install_extra
from action_gap.envs.tasks.finite import FiniteTask, Tables
from action_gap.errors import DataError

# The states from this one on are outcomes: death, survival, and one that follows both.
_FIRST_OUTCOME = 713
_SURVIVAL = 714


class _Published(NamedTuple):
    transitions: sparse.csr_array
    start: np.ndarray
    admissible: np.ndarray
    clinicians: np.ndarray


@cache
def _published() -> _Published:
    # Read and not imported: importing it loads the retired `gym`, which prints a notice, and configures `logging`.
    package = importlib.util.find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise DataError(f"ICU-Sepsis needs its authors' package. Install it with {install_extra('icu-sepsis')}.")
    assets = Path(package.origin).parent / "envs" / "assets"
    with np.load(assets / "dynamics.npz", allow_pickle=False) as arrays:
        moves, start, clinicians = arrays["tx_mat"], arrays["d_0"], arrays["expert_policy"]
    admissible = np.zeros(clinicians.shape, bool)
    for state, line in enumerate((assets / "admissible_actions.txt").read_text().splitlines()[1:]):
        admissible[state, list(map(int, line.split()))] = True
    clinicians[_FIRST_OUTCOME:] = 1
    clinicians *= admissible
    clinicians /= clinicians.sum(axis=1, keepdims=True)
    return _Published(sparse.csr_array(moves.reshape(-1, len(start))), start, admissible, clinicians)


class IcuSepsis(FiniteTask):
    """A patient is in one of 713 states, and gets one of 25 doses of fluids and vasopressors. Survival earns 1.

    `action_mask` has the admissible actions, which the hospital's records show often enough in that state. Any other
    acts as a random admissible one. The usual behaviour is the clinicians', kept to the admissible actions.
    """

    gamma = 1.0
    always_ends = True

    def __init__(self) -> None:
        states, self._actions = _published().admissible.shape
        self.feature_names = ["state"]
        self.observation_space = gym.spaces.Discrete(states)
        self.action_space = gym.spaces.Discrete(self._actions)

    def state_of(self, observation: Any) -> int:
        return int(np.asarray(observation).item())

    def _observation(self) -> int:
        return int(self.state)

    def _first_state(self) -> int:
        return self._draw(_published().start)

    def _move(self, action: Any) -> tuple[int, float, bool]:
        moves, pair = _published().transitions, self.state * self._actions + int(action)
        row = slice(moves.indptr[pair], moves.indptr[pair + 1])
        reached = int(moves.indices[row][self._draw(moves.data[row])])
        return reached, reached == _SURVIVAL, reached >= _FIRST_OUTCOME

    def _draw(self, chances: np.ndarray) -> int:
        totals = chances.cumsum()
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))

    def allowed(self, features: np.ndarray) -> np.ndarray:
        return _published().admissible[features[:, 0].astype(int)]

    def usual(self, features: np.ndarray) -> np.ndarray:
        return _published().clinicians[features[:, 0].astype(int)]

    def tables(self) -> Tables:
        moves, start = _published().transitions, _published().start
        states = np.arange(len(start))
        going_on = moves @ sparse.diags_array(states < _FIRST_OUTCOME, dtype=float)
        return Tables(states[:, None], start, going_on, (moves @ (states == _SURVIVAL)).reshape(len(states), -1))
