"""A message names a command's flags or a function's arguments, and only those that its reader has."""

import ast
import pickle
import re
from pathlib import Path

import click
import numpy as np
import pytest
from builders import PROJECT, small_logs, table_spec

import action_gap
from action_gap import Memory
from action_gap.cli.guide import COMMANDS
from action_gap.cli.main import actiongap
from action_gap.common_options import FORCE
from action_gap.errors import naming_source, with_flags
from action_gap.keywords import with_options
from action_gap.wording import as_settings, in_python, suited

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z\d-]*")


def options(name):
    root = click.Context(actiongap, **actiongap.context_settings)
    command = actiongap.get_command(root, name)
    return {
        flag for each in command.get_params(click.Context(command, root)) for flag in each.opts + each.secondary_opts
    }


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


@pytest.fixture
def declared_options():
    for name in ("fit", "import_dataset", "generate"):
        getattr(action_gap, name)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass --force to go on, or --resume.", "Pass `force=True` to go on, or `resume=True`."),
        ("--force must be true or false.", "`force` must be true or false."),
        ("Try --hidden 8,8 or --no-guards.", "Try `hidden=(8, 8)` or `guards=False`."),
        ("Use smaller --hidden layers (see --batch-size).", "Use smaller `hidden` layers (see `batch_size`)."),
        ("--algo trees holds no more.", "`algo='trees'` holds no more."),
        ("--next-allowed needs --allowed.", "`next_allowed` needs `allowed`."),
        ("If so, pass --trust 7 --decimal ,.", "If so, pass `trust='7'` `decimal=','`."),
        ("If so, pass --step day --shift-rewards.", "If so, pass `step='day'` `shift_rewards=True`."),
        ("Pass --obs 'a --b' or --continuous.", "Pass `obs='a --b'` or `discrete=False`."),
        ("Use the column '--lr', the file --lr.csv, or `fit --lr 1`.", None),
        ("Run this:\n  actiongap import a.csv --obs x", None),
    ],
)
def test_python_is_told_of_arguments(declared_options, message, expected):
    assert in_python(message) == (expected or message)


def test_no_message_in_the_source_shows_python_a_flag(declared_options, messages):
    spoken = (in_python(message.replace("X--", "X --")) for message in messages)
    assert [each for each in spoken if OPTION.search(re.sub(r"`[^`]*`|actiongap [a-z].*", "", each))] == []


def test_the_same_mistake_names_the_argument_in_python_and_the_flag_in_a_command(cli):
    small_logs().save("logs.parquet")
    with pytest.raises(action_gap.UsageError, match=r"^`max_memory` must be a number above 0"):
        action_gap.fit("logs.parquet", max_memory=0)
    assert cli("fit", "logs.parquet", "--max-memory", 0).err.startswith("Error: --max-memory must be a number above 0")
    with pytest.raises(action_gap.DataError, match="pass `force=True` to replace"):
        action_gap.Dataset("logs.parquet").downsample("logs.parquet", 1)
    assert str(action_gap.ActionGapWarning("Lower --min-support.")) == "Lower `min_support`."


def test_an_error_keeps_both_forms_when_it_is_quoted_or_comes_from_a_worker():
    with pytest.raises(action_gap.DataError) as caught, naming_source("a.csv", "read"):
        raise action_gap.DataError("Raise --max-memory.")
    arrived = pickle.loads(pickle.dumps(caught.value))
    assert (str(arrived), with_flags(arrived)) == ("a.csv: Raise `max_memory`.", "a.csv: Raise --max-memory.")


def test_a_function_passes_on_no_advice_about_arguments_that_it_lacks():
    @with_options()
    def job(*, force=FORCE):
        raise action_gap.DivergenceError("It diverged. Lower --lr, or pass --force.")

    with pytest.raises(action_gap.DivergenceError, match=r"^It diverged\. Pass `force=True`\.$"):
        job()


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
    assert "support only one action" in page and "--min-support" not in page
