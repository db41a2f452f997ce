from dataclasses import replace

import numpy as np
import pytest
from builders import one_step

from action_gap.data.decisions import decisions_of
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores


def predictions(rows):
    """The folds, and each row's chances [N, A] and fitted outcomes [N, A]."""
    scores = Scores.of(Overlap(Nuisances.of(rows, seed=3)))
    usual = scores.returns - scores.residuals - rows.of_taken(scores.fitted)
    return scores.logs.folds, scores.logs.behaviour.estimated, usual[:, None] + scores.fitted


def test_a_folds_predictions_never_see_its_own_actions_or_outcomes():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(500, 2))
    # Steps, so that trees are grown and have to stop somewhere.
    band = np.abs(states[:, 0]) < 0.6
    actions, rewards = rng.random(500) < np.where(band, 0.7, 0.1), 3.0 * band + rng.normal(size=500)
    rows = decisions_of(one_step(states, actions, rewards + actions, cluster=np.arange(500) % 50), 1)
    folds, *before = predictions(rows)
    own = folds == 2
    changed = replace(
        rows,
        actions=np.where(own, rng.random(500) < 0.3, rows.actions),
        rewards=np.where(own, rng.normal(9, size=500), rows.rewards),
    )
    for old, new in zip(before, predictions(changed)[1:], strict=True):
        assert new[own] == pytest.approx(old[own], abs=1e-9)
        assert np.abs(new - old)[~own].mean() > 0.01
