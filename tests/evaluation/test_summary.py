"""What `eval` prints."""

import re

import pytest

from action_gap.evaluation.result import Evaluation, Evaluations


def evaluation(number):
    """One with every figure that a discrete run can have, each as wide as it usually gets."""
    wide, ends = -1234.5 - number, [-1334.5 - number, -1134.5 - number]
    result = Evaluation(dict.fromkeys(Evaluation.fields(), wide))
    result |= {key: ends for key in result if key.endswith("_interval")}
    result |= {"run": f"runs/gusty-pendulum-munchausen-k{number}", "algo": "auto", "learner": "munchausen"}
    result |= {"dataset": "gusty-pendulum_eval.parquet", "truth": "oracle", "target": "bellman", "operator": "al"}
    result |= {"gamma": 0.99, "agreement": 0.882, "validated": None, "check_results": {"score": "inconclusive"}}
    result |= dict.fromkeys(("shortfall_quantiles", "near_best_width", "rollout_error", "counterfactual"))
    result |= {"gap_quantiles": {"0.05": 0.000123}, "oracle_error": {"regret": 0.1}, "overlap": {"one_action": 0.0}}
    result |= {"ope_data": "logs", "ope_episodes": 1000, "improvement_measure": "the sum of rewards " * 6}
    return Evaluation(result, notes=["Pass `actiongap eval --dataset a b`. " * 9], warnings=["Hm."], plots=[])


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_number_of_runs_fits_80_columns_with_no_figure_or_path_lost(count):
    results = Evaluations(map(evaluation, range(count)))
    text = results.summary()
    assert max(map(len, text.splitlines())) <= 80
    returns = " ".join(re.findall(r"^  this policy +(.*)", text, re.MULTILINE)).split()
    assert returns == [f"{result.return_mean:,.1f}" for result in results]
    assert all(result.run in text for result in results) and text.count("`actiongap eval --dataset a b`") == 9
    assert re.search(r"margin of error \(95%\) +100\.0", text) and re.search(r"best action +88\.2%", text)


def test_a_figure_of_zero_is_shown_and_a_section_with_none_is_not():
    given = {"algo": "bc", "learner": "bc", "gamma": 1, "regret": 0.0, "agreement": 0.0, "notes": [], "plots": []}
    text = Evaluation(given).summary()
    assert re.search(r"best action +0%\n  regret.* 0$", text) and "Return" not in text


def test_an_improvement_that_is_withheld_says_why():
    result = evaluation(0)
    result |= {"ope_data": None, "improvement": None, "improvement_withheld": "episodes are few"}
    result.cautious_improvement_withheld = None
    assert "its cautious policy  -1,234.5 (-1,334.5 to -1,134.5)" in result.summary()
    assert "That of its best actions is withheld, as episodes are few." in result.summary()
