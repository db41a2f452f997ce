"""A message names only options that its command has, unless it says which other command they are for."""

import ast
import re
from pathlib import Path

import click
import numpy as np
import pytest
from builders import PROJECT, table_spec

from action_gap import Memory
from action_gap.cli.main import COMMANDS, actiongap
from action_gap.wording import as_settings, suited

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z\d-]*")


def options(name):
    command = actiongap.get_command(click.Context(actiongap), name)
    return {flag for each in command.params for flag in each.opts + each.secondary_opts}


def source_messages():
    """Every string of the package that names an option, with X for whatever is filled in."""
    for path in (PROJECT / "action_gap").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, ast.JoinedStr | ast.Constant) and id(node) not in skipped:
                parts = node.values if isinstance(node, ast.JoinedStr) else [node]
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else "X" for part in parts)
                if OPTION.search(text) and text.endswith("."):
                    yield text


@pytest.fixture(scope="module")
def messages():
    return list(source_messages())


@pytest.mark.parametrize("command", COMMANDS)
def test_no_message_in_the_source_would_name_an_option_that_the_command_lacks(messages, command):
    known = {name: options(name) for name in COMMANDS}
    assert len(messages) > 100
    for message in messages:
        for sentence in re.split(r"(?<=\.) ", re.sub(r"`[^`]*`", "", suited(message, known[command]))):
            named = [known[name] for name in COMMANDS if re.search(rf"(?<!the )\b{name} ", sentence.lower())]
            assert set(OPTION.findall(sentence)) <= known[command].union(*named), message
        if set(OPTION.findall(message)) <= known[command]:
            assert suited(message, known[command]) == message


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("It is off. Log more, or pass --min-support 0 to go on.", "It is off. Log more."),
        ("The fit is at 0.5. Lower --lr, raise --steps, or try --algo auto.", "The fit is at 0.5. Try --algo auto."),
        ("It diverged. Lower --lr.", "It diverged."),
        ("--tau is too large. Try --tau 0.1.", "`tau` is too large."),
        ("Use one of those, --mixed drop, or `fit --lr 1`.", "Use one of those, or `fit --lr 1`."),
        ("Give --done or --terminated.", "Give `done` or `terminated`."),
        ("It has none. Fit it with --lr 1.", None),
        ("Use the column '--lr' or the file --lr.csv.", None),
        ("Run this:\n  actiongap import 'a. B.csv' --obs x", None),
    ],
)
def test_advice_goes_and_the_cause_stays(message, expected):
    assert suited(message, {"--algo"}) == (expected or message)


def test_a_study_names_its_own_settings():
    assert as_settings("Lower --batch-size or --workers.", options("sweep")) == "Lower `batch_size` or --workers."


def test_a_warning_of_a_fit_is_repeated_without_its_options(cli, blank_plots):
    states, coins = np.arange(2400) % 4, np.random.default_rng(0).integers(2, size=2400)
    given = {"terminated": np.ones(2400, bool), "spec": table_spec(4, 2)}
    Memory.from_arrays(states, coins * (states == 3), coins * 1.0, **given).save("logs.parquet")
    assert "--min-support" in cli("fit", "logs.parquet", "--algo", "tabular", "--out", "run").err
    for command in (
        ["eval", "run", "--no-plots", "--json"],
        ["predict", "run", "logs.parquet", "scored.csv"],
        ["gaps", "logs.parquet", "--algo", "tabular", "--members", 2, "--workers", 1, "--out", "advice", "--json"],
    ):
        said = cli(*command)
        assert "support only one action" in said.err
        assert set(OPTION.findall(said.err + said.out)) <= options(command[0])
    page = Path("advice/report.html").read_text()
    assert "support only one action" in page and not OPTION.search(page)
