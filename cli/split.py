from typing import Any

import click

import action_gap
from action_gap.cli.flags import force_flag, json_flag, library_command
from action_gap.cli.output import print_written
from action_gap.data.saving import save_together
from action_gap.files import DATASET, Output, refuse_overlapping


@library_command("split", calls="Memory.split")
@click.argument("src")
@click.argument("first")
@click.argument("second")
@force_flag
@json_flag
def command(src: str, first: str, second: str, force: bool, as_json: bool, **options: Any) -> None:
    """Deal whole episodes, or clusters, into two datasets.

    Name them NAME_train.parquet and NAME_eval.parquet, and `fit` pairs them up.
    """
    outputs = [Output(path, DATASET, force=force, made_from=[src]) for path in (first, second)]
    refuse_overlapping(outputs)
    parts = dict(zip(outputs, action_gap.Memory.load(src).split(**options), strict=True))
    save_together(parts)
    print_written({str(output): part for output, part in parts.items()}, as_json)
