import re

import numpy as np
import pytest
from builders import noisy_walks, one_step_logs, small_values

import action_gap
from action_gap import ActionGapWarning, Memory, ValuePolicy
from action_gap.data.decisions import decisions_of
from action_gap.ensemble.checking import GapChecks
from action_gap.inference.checks import Calibration, overlap_result
from action_gap.inference.estimate import Estimate
from action_gap.inference.history import History
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap, Variety

GAMMA = 0.7
pytestmark = pytest.mark.filterwarnings("ignore:.*not validated")


class Given(ValuePolicy):
    def __init__(self, logs, values):
        self.spec, self.irresolution, self._values = logs.spec, 1, values

    def _values(self, features):
        raise AssertionError("each instance has its own")


def validated(logs, values, **options):
    return action_gap.evaluate(Given(logs, values), dataset=logs, gamma=GAMMA, validate=True, **options)[0]


def leads_of(function):
    return lambda states: np.column_stack([np.zeros(len(states)), function(states)])


def confounded(rows, seed=0):
    """The second action is likelier where y, and so the reward, is high."""
    return one_step_logs(rows, seed, lambda states: 1 / (1 + np.exp(-1.5 * states[:, 1])))


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (4, False), (0.25, False), (-1, False)])
def test_the_slope_is_the_true_gap_over_the_predicted_one(factor, passes):
    result = validated(confounded(3000), leads_of(lambda states: factor * 2 * np.sign(states[:, 0])))
    assert result["calibration_slope"] == pytest.approx(1 / factor, rel=0.1)
    assert result["validated"] is passes
    assert abs(result["placebo_slope"] * factor) < 0.15


@pytest.mark.parametrize(
    ("name", "value", "error", "expected"),
    [
        *(("calibration", *case) for case in [(1.1, 0.1, "passed"), (1.99, 0.4, "unsure"), (1.99, 0.1, "failed")]),
        *(("calibration", *case) for case in [(1, 0.4, "unsure"), (0, 3, "unsure"), (np.nan, np.nan, "unsure")]),
        *(("score", *case) for case in [(0.1, 0.01, "passed"), (0.1, 0.1, "unsure"), (-0.1, 0.01, "failed")]),
        *(("placebo", *case) for case in [(0, 0.1, "passed"), (0.96, 0.6, "unsure"), (-0.2, 0.01, "failed")]),
        *(("history", *case) for case in [(0, 0.01, "passed"), (0.3, 0.2, "unsure"), (0.3, 0.02, "failed")]),
    ],
)
def test_a_check_passes_only_if_the_evidence_shows_that_it_is_good(name, value, error, expected):
    good = {"calibration": 1, "score": 0.2, "placebo": 0, "history": 0}
    found = {key: Estimate(each, 0.001, 99) for key, each in good.items()} | {name: Estimate(value, error, 99)}
    *figures, past = found.values()
    checks = GapChecks(Calibration(100, *figures, []), History(past)).reported(None, 0.95, False)
    assert checks["check_results"] == dict.fromkeys(good, "passed") | {name: expected.replace("unsure", "inconclusive")}
    assert (
        checks["validated"]
        is {"passed": True, "unsure": None, "failed": False}["passed" if name == "history" else expected]
    )


def test_overlap_passes_only_where_enough_episodes_show_every_action():
    cases = {(0, 500): "failed", (0.6, 500): "failed", (1, 500): "passed", (1, 8): "inconclusive"}
    for (share, episodes), expected in cases.items():
        assert overlap_result(Variety(share, 0.0, 0.5, False), episodes, 0.95) == expected


def test_a_slope_that_a_placebo_has_too_decides_nothing():
    slope, nothing = Estimate(1, 0.1, 99), Estimate(0, 0.1, 99)
    assert Calibration(100, slope, slope, nothing, []).p_value() < 1e-6
    assert Calibration(100, slope, slope, slope._replace(value=0.8), []).p_value() > 0.05


def test_values_that_have_run_away_fail_though_their_gaps_are_right():
    logs, truth = noisy_walks(200), small_values(GAMMA)
    for added, expected in ((0, "passed"), (500, "failed")):
        result = validated(logs, lambda states, added=added: added + truth[states[:, 0].astype(int)])
        assert (result["check_results"]["calibration"], result["check_results"]["values"]) == ("passed", expected)
        assert result["validated"] is (not added)


def test_true_values_are_not_validated_by_a_few_rows():
    result = validated(confounded(30), leads_of(lambda states: 2 * np.sign(states[:, 0])))
    assert (result["validated"], result["validation_failures"]) == (None, {})
    assert any("too few to tell" in note for note in result["notes"])


def test_a_difference_that_only_the_states_make_is_not_credited_to_the_action():
    logs = confounded(3000)
    assert logs.rewards[logs.actions == 1].mean() - logs.rewards[logs.actions == 0].mean() > 0.8
    result = validated(logs, leads_of(lambda states: np.ones(len(states))))
    assert result["calibration_interval"][0] < 0 < result["calibration_interval"][1]
    assert set(result["validation_failures"]) == {"calibration", "score"}


def test_the_slopes_interval_holds_1_for_the_true_values_over_fresh_logs():
    truth = small_values(GAMMA)
    results = [validated(noisy_walks(30, seed), lambda states: truth[states[:, 0].astype(int)]) for seed in range(40)]
    assert np.mean([low <= 1 <= high for low, high in (each["calibration_interval"] for each in results)]) >= 0.9
    assert not any(each["history_matters"] for each in results)


def test_history_shows_where_a_speed_is_hidden():
    rng = np.random.default_rng(0)
    speed, actions = rng.normal(size=(100, 1)), rng.integers(2, size=(100, 20))
    place = speed * np.arange(21) + 10 * rng.normal(size=(100, 1))
    rewards = speed + actions + 0.3 * rng.normal(size=actions.shape)
    ids = np.repeat(range(100), 20)
    logs = Memory.from_arrays(
        place[:, :-1].ravel(), actions.ravel(), rewards.ravel(), next_observations=place[:, 1:].ravel(), episode=ids
    )
    with pytest.warns(ActionGapWarning, match="may not be the whole state"):
        assert validated(logs, leads_of(lambda states: np.ones(len(states))))["history_share"] > 0.2


def test_logs_that_cannot_check_a_gap_say_why():
    ruled = one_step_logs(300, chances=lambda states: states[:, 0] > 0)
    for logs, reason in ((ruled, "fixed function"), (noisy_walks(4), "needs 5 episodes")):
        result = validated(logs, leads_of(lambda states: states[:, 0]))
        assert (result["validated"], result["calibration_slope"]) == (None, None)
        assert any(reason in note for note in result["notes"])


def test_the_behaviour_is_recovered_and_never_from_a_rows_own_action():
    logs = confounded(3000)
    truth = 1 / (1 + np.exp(-1.5 * logs.observations[:, 1]))
    assert np.abs(Nuisances.of(decisions_of(logs, 1), 0).behaviour.chances[:, 1] - truth).mean() < 0.04
    rng = np.random.default_rng(0)
    noise = Memory.from_arrays(rng.normal(size=(400, 60)), rng.integers(2, size=400), np.zeros(400), episode=range(400))
    assert Overlap(Nuisances.of(decisions_of(noise, 1), 0)).variety.guessed < 0.6


def test_the_command_prints_the_checks_and_draws_the_fifths(cli):
    noisy_walks(600).save("logs.parquet")
    cli("fit", "logs.parquet", "--algo", "tabular", "--gamma", GAMMA)
    assert re.search(r"the gaps' sizes +(passed|too little data)", cli("eval", "--validate", "--no-plots").out)
    (result,) = cli("eval", "--validate", "--json").json
    assert result["validated"] is not False and len(result["calibration_fifths"]) == 5
    assert any(path.endswith("calibration.png") for path in result["plots"])
