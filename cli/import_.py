import shlex
import warnings
from typing import Any

import click

import action_gap
from action_gap.cli.flags import given, json_flag, library_command
from action_gap.cli.notes import print_notes
from action_gap.cli.output import print_written, say
from action_gap.data.import_options import ChoiceNeeded, MappingNeeded
from action_gap.errors import DataError, UsageError
from action_gap.wording import flag_name, opposite


@library_command("import", calls="import_to_file")
@click.argument("src")
@click.argument("out", required=False)
@json_flag
def command(src: str, out: str | None, force: bool, as_json: bool, **options: Any) -> None:
    """Make a dataset of your own table, or of another tool's files, and write it to OUT, a .parquet file.

    Name what was done (--action), the outcome, of which more is better (--reward; or --cost), and all that was known
    before and may have swayed the choice (--obs). If a row is a whole case, such as one patient, add --horizon 1. If a
    case has several rows, name its id (--episode) and their order (--step). Then `gaps OUT` gives each action's effect.

    SRC is a CSV, TSV, Excel, Stata, JSON Lines or Parquet table, which may be in gzip or zip; a folder or quoted
    pattern of such files; a Minari, LeRobot or RLlib folder; HDF5 or NPZ arrays from D4RL, d3rlpy or stable-baselines;
    or an action_gap_rl pickle. Give a table without options to see its columns and a command to fill in.

    COLS is a comma-separated list, and may hold globs such as 'sensor_*'.
    """
    try:
        with warnings.catch_warnings(record=True) as cautions:
            if out is None:
                action_gap.import_dataset(src, **options)
                raise click.UsageError("SRC can be imported. Give OUT, the Parquet file to write, after it.")
            dataset = action_gap.import_to_file(src, out, force=force, **options)
    except MappingNeeded as error:
        suggested = _command_line(src, out, force, error.suggestion)
        task = "Check and complete this command" if error.lack else "Check this guess from their names"
        raise UsageError(
            f"{error.finding}\n{task}, and run it:\n\n  {suggested}\n" + (f"\n{error.lack}" if error.lack else "")
        ) from None
    except DataError as error:
        if not isinstance(choice := error.__cause__, ChoiceNeeded):
            raise
        ways = (
            f"\nIf {when}:\n\n  {_command_line(src, out, force, given(options) | dict(way))}\n"
            for when, way in choice.readings.items()
        )
        raise DataError(f"{src}: {choice.cause}\n{''.join(ways)}") from None
    print_notes([] if as_json else dataset.metadata.notes, cautions)
    print_written({out: dataset}, as_json)
    if not as_json:
        job, result = ("gaps", "each action's effect") if dataset.spec.discrete else ("fit", "a policy")
        say(f"Next, for {result}: `{shlex.join(['actiongap', job, out])}`")


def _command_line(src: str, out: str | None, force: bool, options: dict[str, Any]) -> str:
    paths = src, out or "dataset.parquet"
    words = ["actiongap", "import", *(f"./{path}" if path.startswith("-") else path for path in paths)]
    for name, value in given(options | {"force": force or None}).items():
        if isinstance(value, bool):
            words.append(flag_name(name) if value else opposite(name))
        elif name == "stage":
            words += [word for each in value for word in (flag_name(name), each)]
        else:
            words += [flag_name(name), ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return shlex.join(words)
