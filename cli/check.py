import click

import action_gap
from action_gap.cli.flags import Command, json_flag
from action_gap.cli.output import print_json, say
from action_gap.data.notes import counted
from action_gap.results import readable
from action_gap.spec import listing


@click.command("check", cls=Command)
@click.argument("dataset")
@json_flag
def command(dataset: str, as_json: bool) -> int:
    """List a dataset's faults, with their rows.

    Nothing is changed. Rows count from 0, as DataFrame.iloc does, and --json lists them all. The exit status is 1 if
    there is an error, and 0 if there are only warnings.
    """
    report = action_gap.check_dataset(dataset)
    if as_json:
        print_json(report.to_json())
        return 0 if report.ok else 1
    for finding in report.findings:
        say(f"{finding.severity}: {finding.kind.replace('_', ' ')}\n  {readable(finding.message)}")
        if finding.rows:
            say(f"  {counted(len(finding.rows), 'row')}: {listing(finding.rows, 10)}")
    errors = sum(finding.severity == "error" for finding in report.findings)
    say(
        f"{counted(report.rows, 'row')} in {counted(report.episodes, 'episode')}: {counted(errors, 'error')}, "
        f"{counted(len(report.findings) - errors, 'warning')}."
    )
    if report.exact_irresolutions is None:
        say("Downsampling is exact at every irresolution, as no action changes within an episode.")
    elif report.exact_irresolutions:
        say(f"Downsampling is exact at irresolution {listing(report.exact_irresolutions, 24)}.")
    return 0 if report.ok else 1
