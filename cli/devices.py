import click

import action_gap
from action_gap.backends import current_backend
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, print_table, say
from action_gap.cli.tuning import choose_threads
from action_gap.gpus import visible_gpus

_COLUMNS = {
    "device": "device",
    "backend": "backend",
    "ran on": "ran_on",
    "updates a second": "updates_per_second",
    "error": "error",
    "from the CPU's": "difference",
    "rounding": "rounding",
}


@library_command("devices", calls="list_devices")
@click.option("--check", is_flag=True, help="Fit a small known problem on each, and compare it with the CPU.")
@json_flag
def command(backend: str | None, check: bool, as_json: bool) -> int:
    """List the devices that the backend can use here.

    A TPU shows only with --backend jax. With --check, the exit status is 1 if a device fails.
    """
    choose_threads({})
    devices = action_gap.list_devices(backend=backend)
    checks = action_gap.check_devices() if check else []
    if as_json:
        print_json({"devices": devices, "backend": current_backend()} | ({"checks": checks} if check else {}))
    elif check:
        rows = [
            [*(each[key] for key in _COLUMNS.values()), "passed" if each["passed"] else "FAILED"] for each in checks
        ]
        print_table([[*_COLUMNS, ""], *rows], has_header=True)
        for each in checks:
            if each["problem"]:
                say(f"{each['device']}: {each['problem']}", err=True)
    else:
        say("\n".join(devices))
    if "/GPU:0" not in devices and visible_gpus():
        from action_gap.nn.runtime.devices import explain_absence

        say(explain_absence("GPU"), err=True)
    return int(not all(each["passed"] for each in checks))
