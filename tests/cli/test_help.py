import re
import shlex
from dataclasses import dataclass

import click
import pytest

import action_gap
from action_gap.cli.flags import TextOf
from action_gap.cli.guide import COMMANDS, SHARED_GROUPS
from action_gap.cli.help import UNGROUPED
from action_gap.cli.main import actiongap
from action_gap.offline import LEARNERS
from action_gap.options import COUNT, option


def context_of(name, *arguments):
    root = click.Context(actiongap, **actiongap.context_settings)
    return actiongap.get_command(root, name).make_context(name, list(arguments), root)


def flags_of(name):
    root = click.Context(actiongap, **actiongap.context_settings)
    command = actiongap.get_command(root, name)
    return {flag for each in command.get_params(click.Context(command, root)) for flag in each.opts if flag[0] == "-"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_shown_in_a_group_and_examples_come_last(cli, name):
    page = cli(name, "--help").out
    assert f"{UNGROUPED}:" not in page, "List the flag in a group of cli/guide.py."
    assert set(re.findall(r"^  (?:-h, )?(--[\w-]+)", page, re.MULTILINE)) == flags_of(name) - {"-h"}
    assert f"\n  actiongap {name}" in page.partition("\nExamples:\n")[2]
    assert max(map(len, page.splitlines())) <= 80
    assert {f"--{flag}" for flags in COMMANDS[name].groups.values() for flag in flags.split()} <= flags_of(name)


def test_no_shared_group_lists_a_flag_that_is_gone():
    listed = {f"--{flag}" for flags in SHARED_GROUPS.values() for flag in flags.split()}
    assert listed <= set().union(*map(flags_of, COMMANDS))


@pytest.mark.parametrize("asked", [(), *((name,) for name in COMMANDS)], ids=str)
def test_every_example_is_accepted_as_a_shell_would_pass_it(cli, asked):
    examples = re.findall(r"^  actiongap ([^>\n]*)", cli(*asked, "--help").out.replace("\\\n", ""), re.MULTILINE)
    assert examples
    for example in examples:
        context = context_of(*shlex.split(example))
        for each in context.command.get_params(context):
            if isinstance(each.type, TextOf) and (value := context.params[each.name]) is not None:
                each.type.rule.check(each.name, value)


def test_a_users_learner_has_its_options_under_its_own_name(cli, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Config(action_gap.FitConfig):
        depth: int = option(3, COUNT, "How deep it looks.")
        alpha: int = option(2, COUNT, "Its own alpha.")

    monkeypatch.setitem(LEARNERS.registered, "mine", action_gap.Learner(print, Config))
    page = " ".join(cli("fit", "--help").out.split())
    own = page.partition("For mine:")[2].partition("Examples:")[0].partition("For ")[0]
    assert "--depth N How deep it looks. [default: 3]" in own and "Its own alpha. [default: 2]" in own
