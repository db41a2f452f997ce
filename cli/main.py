"""The entry point: finds the command, and turns every failure into a sentence and an exit status."""

import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from action_gap import __version__
from action_gap.cli.guide import COMMANDS, JOBS, START
from action_gap.cli.help import write_examples, write_groups
from action_gap.cli.output import say
from action_gap.errors import ActionGapError, ActionGapWarning, UsageError, brief, with_flags
from action_gap.wording import suited


class _LazyGroup(click.Group):
    """It loads only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        return importlib.import_module(f"action_gap.cli.{module}").command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, "Start here", START)
        groups = {job: [(name, page.summary) for name, page in pages.items()] for job, pages in JOBS.items()}
        groups["Options"] = [record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))]
        write_groups(formatter, groups, max(map(len, COMMANDS)))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(name, help=COMMANDS[name].summary) for name in COMMANDS if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group("actiongap", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="actiongap")
def actiongap() -> None:
    """Find from logged decisions which action is best, by how much, and how sure that is.

    `actiongap COMMAND --help` has each command's options and examples.
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command. The status is 0 on success, 1 for bad data or a failed run, and 2 for bad usage."""
    shown: set[str] = set()

    def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
        if with_flags(message) not in shown:
            shown.add(with_flags(message))
            say(f"Warning: {_for_command(with_flags(message), arguments)}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ActionGapWarning)
        warnings.showwarning = show_warning
        try:
            return actiongap.main(list(arguments), "actiongap", standalone_mode=False, max_content_width=120) or 0
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except click.Abort:
            message = "Interrupted. No file is half-written. Pass --resume to go on."
            say(_for_command(message, arguments), err=True)
            return 1
        except Exception as error:
            if os.environ.get("ACTIONGAP_DEBUG"):
                raise
            say(f"Error: {_for_command(_explain(error), arguments)}", err=True)
            return 2 if isinstance(error, UsageError) else 1


def _for_command(message: str, arguments: Sequence[str]) -> str:
    """Commands share the library's messages, but not its options."""
    root = click.Context(actiongap, **actiongap.context_settings)
    if not (command := actiongap.get_command(root, next(iter(arguments), ""))):
        return message
    parameters = command.get_params(click.Context(command, root))
    return suited(message, {*arguments, *(flag for each in parameters for flag in each.opts + each.secondary_opts)})


def _explain(error: Exception) -> str:
    if isinstance(error, ActionGapError):
        return with_flags(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer rows, lower --batch-size, or use smaller --hidden layers."
    if isinstance(error, OSError):
        return f"{brief(error)}."
    return f"Unexpected {type(error).__name__}: {brief(error)}. Set ACTIONGAP_DEBUG=1 to see where it happened."


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a scheduler's stop also cleans up
    # TensorFlow's import makes a million lasting objects. Searching them for garbage, then and at exit, takes seconds.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
