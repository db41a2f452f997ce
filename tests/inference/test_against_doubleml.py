"""DoubleML is given our folds and fits, so any difference is in the scores, the errors or the robustness."""

import numpy as np
import pytest
from builders import one_step, scored
from scipy.special import expit

from action_gap.inference.effects import average_effects
from action_gap.inference.sensitivity import effect_robustness

ROWS, CLUSTERS = 1000, 50


def ours(clusters):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1.5, 1.5, size=(ROWS, 2))
    treated = rng.random(ROWS) < expit(0.4 * states[:, 0])
    levels = rng.normal(size=CLUSTERS)[np.arange(ROWS) % CLUSTERS]
    rewards = states[:, 0] + treated * (1 + states[:, 0] + levels) + rng.normal(size=ROWS)
    return scored(one_step(states, treated, rewards, cluster=clusters))


def theirs(scores, score, clusters):
    import doubleml
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

    logs, rows = scores.logs, scores.logs.decisions
    data = doubleml.DoubleMLData.from_arrays(rows.features, scores.returns, rows.actions, cluster_vars=clusters)
    model = doubleml.DoubleMLIRM(
        data, DMLDummyRegressor(), DMLDummyClassifier(), score=score, draw_sample_splitting=False
    )
    parts = [(np.flatnonzero(logs.folds != fold), np.flatnonzero(logs.folds == fold)) for fold in np.unique(logs.folds)]
    by_cluster = None if clusters is None else [[[[np.unique(clusters[side])] for side in part] for part in parts]]
    model.set_sample_splitting([parts], by_cluster)
    outcomes = (scores.returns - scores.residuals - rows.of_taken(scores.fitted))[:, None] + scores.fitted
    fits = {"ml_g0": outcomes[:, :1], "ml_g1": outcomes[:, 1:], "ml_m": scores.chances[:, 1:]}
    return model.fit(external_predictions={"d": fits})


# One test, so that only one of pytest's workers spends seconds on the import.
@pytest.mark.ci
def test_effects_errors_and_robustness_are_doublemls():
    for clusters in (None, np.arange(ROWS) % CLUSTERS):
        scores = ours(clusters)
        (effect,) = average_effects(scores, versus=0)
        overall, on_treated = (theirs(scores, score, clusters) for score in ("ATE", "ATTE"))
        correction = 1 if clusters is None else np.sqrt(CLUSTERS / (CLUSTERS - 1) * (ROWS - 1) / ROWS)
        assert effect.overall.estimate[:2] == pytest.approx((overall.coef[0], correction * overall.se[0]), rel=1e-6)
        assert effect.on_treated.estimate.value == pytest.approx(on_treated.coef[0], rel=1e-6)
        # The jackknife of a ratio is not quite the sandwich.
        assert effect.on_treated.estimate.error == pytest.approx(correction * on_treated.se[0], rel=0.01)
        for model, flag in ((overall, False), (on_treated, True)):
            # Theirs is one-sided, and estimates the representer's variance in a way that can come out negative.
            needed = model.sensitivity_analysis(level=0.975).sensitivity_params["rva"][0]
            assert effect_robustness(scores, np.arange(2), effect, 0.95, on_treated=flag).needed == pytest.approx(
                needed, rel=0.05
            )
