from typing import Any

import click

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, say
from action_gap.data.notes import counted
from action_gap.results import readable


@library_command("export-policy", calls="export_policy")
@click.argument("run")
@click.argument("out")
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Write a run's policy as a SavedModel or an ONNX model.

    OUT is a folder, or a file for ONNX. The model takes raw features, as its scalers are inside it, and needs only
    TensorFlow or onnxruntime.
    """
    description = action_gap.export_policy(**options)
    if as_json:
        print_json({"path": options["out"], **description})
        return
    flags = " with the flags of the allowed actions" if description["masked"] else ""
    say(
        f"Wrote {options['out']}. It takes {readable(description['features'])}{flags}, and gives "
        f"{readable(description['outputs'])}. Hold each action for {counted(description['irresolution'], 'step')}."
    )
