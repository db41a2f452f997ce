from pathlib import Path
from typing import Any

import click

import action_gap
from action_gap.cli.flags import Command, TextOf, force_flag, json_flag
from action_gap.cli.output import print_json, print_table, say
from action_gap.errors import UsageError
from action_gap.files import Output
from action_gap.options import anything
from action_gap.results import WIDTH, readable, wrapped
from action_gap.spec import listing

_IMAGE_SUFFIXES = (".png", ".pdf", ".svg")


@click.command("info", cls=Command)
@click.argument("dataset")
@click.option(
    "--plot",
    type=TextOf(anything("FILE")),
    metavar="[FILE]",
    is_flag=False,
    flag_value="",
    help="Draw returns, lengths and action coverage to a PNG, PDF or SVG. [default: beside DATASET]",
)
@force_flag
@json_flag
def command(dataset: str, plot: str | None, force: bool, as_json: bool) -> None:
    """Summarise a dataset."""
    if plot and Path(plot).suffix.lower() not in _IMAGE_SUFFIXES:
        raise UsageError(f"--plot takes a name that ends in {listing(_IMAGE_SUFFIXES)}, not {plot}.")
    summary = action_gap.Dataset(dataset).info()
    if plot is not None:
        from action_gap.plots.canvas import save_figure

        path = Path(dataset) if Path(dataset).name not in ("", "..") else Path(dataset).resolve()
        summary["plot"] = plot or str(path.with_suffix(".png"))
        output = Output(summary["plot"], force=force, inputs=[dataset])
        save_figure(action_gap.plot_dataset(dataset), output)
    if as_json:
        print_json(summary)
        return
    notes = summary.pop("notes")
    summary["exact_irresolutions"] = summary["exact_irresolutions"] or "any"
    shown = {name: readable(_shown(value)) for name, value in summary.items() if value not in (None, [], {})}
    room = WIDTH - 2 - max(map(len, shown))
    print_table(
        ("" if place else name.replace("_", " "), line)
        for name, text in shown.items()
        for place, line in enumerate(wrapped(text, room))
    )
    if notes:
        say("\n" + "\n".join(map(readable, notes)))


def _shown(value: Any) -> Any:
    if isinstance(value, dict):
        return ", ".join(f"{name} {readable(item)}" for name, item in value.items())
    if isinstance(value, list):
        return listing(value, 16) + (f" ({len(value):,} in all)" if len(value) > 16 else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.6g}" if isinstance(value, float) else value
