import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from action_gap.cli.flags import Command
from action_gap.cli.output import print_text

_SHELLS = {each.name: each for each in (BashComplete, ZshComplete, FishComplete)}


@click.command("completion", cls=Command)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script for Tab completion in your shell.

    It completes commands, options, learners, agents, environments and paths. To try it in this bash, run

    \b
      eval "$(actiongap completion bash)"
    """
    print_text(_SHELLS[shell](context.find_root().command, {}, "actiongap", "_ACTIONGAP_COMPLETE").source())
