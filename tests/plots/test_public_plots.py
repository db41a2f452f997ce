"""The public plots, and how datasets, runs and policies show themselves."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import noisy_walks, one_step_logs, small_values
from matplotlib import pyplot

import action_gap as ag
from action_gap.plots.learning import learning_curves

pytestmark = pytest.mark.filterwarnings("ignore:.*only when it ends")
MARKUP = "<script>x</script>"


def truth(states):
    return small_values(0.9)[states[:, 0].astype(int)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("plots") / "_<b>$x^$"
    return ag.fit(noisy_walks(60), algo="tabular", gamma=0.9, eval_every=1, truth=truth, out=out)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_run_its_policy_and_its_evaluation_give_the_same_gaps(run):
    results, before = ag.evaluate(run, truth=truth, plots=False), pyplot.get_fignums()
    figures = [
        ag.plot_gaps(results),
        ag.plot_gaps(pickle.loads(pickle.dumps(results[0]))),
        ag.plot_gaps(run, truth=truth),
        ag.plot_gaps(run.policy(), truth=truth, dataset=run.path / "held_out.parquet"),
    ]
    medians = [f"{results[0][key]:.3g}" for key in ("gap_median", "true_gap_median")]
    assert all([name.split()[-1] for name in legend(figure)] == medians for figure in figures)
    assert "_drawable" not in json.dumps(results)
    assert len(ag.plot_errors(results).axes[0].collections[0].get_offsets()) == results[0].rows
    points = ag.plot_gap_accuracy(results).axes[0].collections[0].get_offsets()
    assert set(points[:, 0].round(6)) <= set(np.ptp(small_values(0.9), axis=1).round(6))
    assert pyplot.get_fignums() == before


def test_the_kept_attempt_is_told_from_the_others():
    def row(phase, attempt, step):
        return {"phase": phase, "attempt": attempt, "step": step, "eval_return": 10 * attempt + step}

    rows = [row("k=1", 1, 1), row("k=1", 1, 2), row("k=2", 2, 1), row("final", 1, 1)]
    figure = learning_curves([("run", rows)], "")
    assert legend(figure) == ["as fitted so far", "the stored policy", "not kept: k=2"]
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[11, 12], [11], [21]]


def test_labels_stay_text(run):
    figure = ag.plot_learning({r"_$\no{$": [run, run], "other": run.path})
    assert legend(figure) == [r"_$\no{$", "other"]
    assert [line.get_color() for line in figure.axes[0].lines] == ["C0", "C0", "C1"]
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("plot", "words"),
    [
        (ag.plot_losses, "no losses"),
        (ag.plot_effects, "not a run of"),
        (ag.plot_gap_accuracy, "no true gaps"),
        (ag.plot_phase_plane, "Only the pendulum"),
        (lambda run: ag.plot_errors([run, run]), "one run"),
        (lambda run: ag.plot_learning(run.policy()), "takes a run"),
    ],
)
def test_what_cannot_be_drawn_gets_a_sentence(run, plot, words):
    with pytest.raises(ag.ActionGapError, match=words):
        plot(run)


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_logs_that_cannot_check_the_gaps_are_named_as_the_reason():
    states = np.arange(2000) % 2
    logs = ag.Memory.from_arrays(states, states, states, terminated=np.ones(2000, bool))
    with pytest.raises(ag.DataError, match="cannot be validated"):
        ag.plot_calibration(ag.learn(logs, algo="tabular"), dataset=logs)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7), "uint8"), ((3, 5, 7), "uint8"), ((5, 7, 3), "float32"), ((5, 7, 4), "bool")]
)
def test_a_dataset_shows_some_of_its_pictures(shape, dtype):
    pictures = np.random.default_rng(0).integers(2, size=(12, *shape)).astype(dtype)
    memory = ag.Memory.from_arrays(pictures, np.arange(12) % 2, np.ones(12), episode=np.zeros(12, int))
    images = [image.get_array() for panel in ag.plot_dataset(memory).axes for image in panel.images]
    assert [image.shape for image in images] == [(5, 7, 3)] * 6
    assert dtype in memory._repr_html_()


def test_views_escape_what_users_wrote():
    memory = one_step_logs(200, names=(MARKUP, "y"), actions=(MARKUP[:8], "b"))
    run = ag.fit(memory, algo="effects", out="<i>")
    for page in (each._repr_html_() for each in (memory, run, run.policy())):
        assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    assert "effects" in repr(run) and "effects" in repr(run.policy())


@pytest.mark.slow
def test_the_effects_of_an_answer_or_its_run():
    answer = ag.gaps(one_step_logs(400, actions=("wait", "treat")), versus="wait", budget={"treat": 0.3})
    for given in (answer, answer.run):
        panel = ag.plot_effects(given).axes[0]
        assert [label.get_text() for label in panel.get_yticklabels()] == ["treat against wait"]
        assert panel.containers[0].lines[0].get_xdata()[0] == answer.effects[0].estimate
        assert ag.plot_budget(given).axes[0].lines[-1].get_xdata()[0] == 0.3


@pytest.mark.slow
def test_a_neural_run_is_shown_and_drawn_without_a_backend():
    stored = Path(__file__).parents[1] / "project/stored/v1/dqn"
    program = (
        "import sys, action_gap as ag; run = ag.Run(sys.argv[1]); run._repr_html_(), ag.plot_learning(run); "
        "ag.plot_losses(run); assert not {'keras', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, stored], check=True)
