from typing import Any

import click

import action_gap
from action_gap.cli.flags import RuleType, force_flag, json_flag
from action_gap.cli.output import print_json, readable
from action_gap.options import one_of


@click.command("export-policy")
@click.argument("run")
@click.argument("out")
@click.option("--format", type=RuleType(one_of("savedmodel", "onnx")), help="[default: onnx if OUT ends in .onnx]")
@force_flag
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
    click.echo(
        f"Wrote {options['out']}. It takes {readable(description['features'])}{flags}, and gives "
        f"{readable(description['outputs'])}. Hold each action for {description['irresolution']} step(s)."
    )
