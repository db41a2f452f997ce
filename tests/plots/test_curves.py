from matplotlib.image import imread

from action_gap.plots.learning import learning_curves
from action_gap.plots.losses import loss_curves


def test_every_phase_is_drawn_and_losses_in_different_units_share_no_panel():
    errors = {"train_l1": 1, "held_out_l1": 2, "train_l2": 3, "held_out_l2": 4}
    rows = [
        {"phase": "model: noise", "step": 5, "loss": -7},
        {"phase": "model: values", "step": 5, "loss": 0.01},
        {"phase": "fqi: values", "step": 5, "loss": 9, **errors},
    ]
    drawn = [
        (panel.get_title(), panel.get_yscale(), [line.get_ydata()[0] for line in panel.lines])
        for panel in loss_curves(rows, "auto").axes
    ]
    assert drawn == [
        ("", "log", [1, 2]),
        ("", "log", [3, 4]),
        ("model: noise", "linear", [-7]),
        ("model: values", "log", [0.01]),
    ]


def test_curves_are_drawn_whatever_the_title_holds():
    rows = [{"phase": "values", "step": step, "loss": 1 / step} for step in (1, 2)]
    title, agent = r"$\broken{$", [{"step": step, "eval_return": step} for step in (1, 2)]
    for figure in (loss_curves(rows, title), learning_curves([(title, agent), ("_b", agent)], title)):
        figure.savefig("curves.png")
        assert imread("curves.png").std() > 0.02


def test_the_legend_names_no_interval_where_every_episode_scored_alike():
    for spread in (0, 1):
        rows = [{"step": step, "eval_return": 5, "eval_low": 5 - spread, "eval_high": 5 + spread} for step in (1, 2)]
        assert len(learning_curves([("run", rows)], "run").axes[0].collections) == spread
