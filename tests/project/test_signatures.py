"""An option's one declaration gives its check, its place in the signature, its documentation and its flag."""

import ast
import inspect
import pickle
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

import action_gap
from action_gap.cli.flags import flags
from action_gap.keywords import config_keywords, with_options
from action_gap.options import COUNT, FLAG, SWITCH, Options, option, python_option
from action_gap.training.choices import CONFIGS


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    shuffle: bool = option(True, FLAG, "Mix the rows.")
    model: object = python_option("Your own.")


@with_options({"it": Config})
def job(source, batch_size: int = option(8, COUNT, "Rows."), *, force=option(False, SWITCH, "Replace."), **options):
    """Do it.

    Args:
        source: What to read.

    Returns:
        Its arguments.
    """
    return source, batch_size, force, options


def test_a_function_shows_plain_defaults_and_explains_every_option():
    assert str(inspect.signature(job)) == (
        "(source, batch_size: int = 8, *, force=False, shuffle: bool | None = None, model: object | None = None)"
    )
    assert job.__doc__.split("\n")[3:9] == [
        "    source: What to read.",
        "    batch_size: Rows. [default: 8]",
        "    force: Replace.",
        "    shuffle: Mix the rows. [default: True]",
        "    model: Your own.",
        "",
    ]
    assert pickle.loads(pickle.dumps(action_gap.fit)) is action_gap.fit


def test_options_arrive_checked_and_none_means_the_default():
    assert job("a") == job("a", None, force=None, shuffle=None) == ("a", 8, False, {})
    assert job("a", np.int64(3), shuffle=False) == ("a", 3, False, {"shuffle": False})
    with pytest.raises(action_gap.UsageError, match=r"batch.size.? must be a whole number"):
        job("a", 0)
    with pytest.raises(action_gap.UsageError, match=r"colour.? does not apply to job"):
        job("a", colour="red")


def test_each_option_but_an_object_has_a_flag():
    command = click.Command("job", params=flags(job.keywords), callback=lambda **given: click.echo(job("a", **given)))
    assert [flag for each in command.params for flag in each.opts + each.secondary_opts] == [
        *("--batch-size", "--force", "--shuffle", "--no-shuffle")
    ]
    assert CliRunner().invoke(command, []).output == "('a', 8, False, {})\n"
    given = CliRunner().invoke(command, ["--batch-size", "3", "--force", "--no-shuffle"])
    assert given.output == "('a', 3, True, {'shuffle': False})\n"


def test_a_users_learner_cannot_hide_any_option_of_fit_itself():
    for name in action_gap.fit.keywords.keys() - config_keywords(CONFIGS).keys():
        config = make_dataclass("Config", [(name, int, 1)], bases=(action_gap.FitConfig,), frozen=True, kw_only=True)
        with pytest.raises(action_gap.UsageError, match=f"an option named {name}"):
            action_gap.register_learner("hiding", action_gap.Learner(print, config))


def test_static_tools_see_every_lazy_name():
    source = Path(action_gap.__file__).read_text()
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    seen = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert seen == {name: f"action_gap.{home}" for name, home in action_gap._HOMES.items()}
