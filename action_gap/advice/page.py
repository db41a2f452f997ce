"""The report of `gaps`: one HTML page that needs nothing else. The template escapes all text."""

import base64
import io
import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from action_gap import __version__
from action_gap.advice.naming import Names, effect_name
from action_gap.data.memory import Memory
from action_gap.data.stages import last_decision
from action_gap.offline.interface import Fitted
from action_gap.training.preparation import Prepared

PAGE = "report.html"


def page(fitted: Fitted, data: Prepared, rows: Memory, units: str) -> str:
    """`rows` are those that the answer rests on, and `units` is the word for their independent groups."""
    import jinja2

    from action_gap.plots.calibration import by_fifths
    from action_gap.plots.effects import drawn_effects, forest, gain_by_share

    names = Names(rows)
    name_of = partial(effect_name, action_text=names.action)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"number": _number, "percent": _percent, "label": names.action, "effect_name": name_of}
    environment.filters |= {"strength": _strength, "roughly": lambda count: f"{float(f'{count:.2g}'):,.0f}"}
    found, level = fitted.details, fitted.details["level"]
    known = [each for each in found["effects"] if each["interval"] or each["on_treated"]["interval"]]
    drawn = drawn_effects(known)
    fifths, budget = (found["checks"] or {}).get("calibration_fifths"), found["budget"] or {}
    return environment.from_string(Path(__file__).with_name(PAGE).read_text(encoding="utf-8")).render(
        name=data.source.name if data.source.path else "these logs",
        rows=rows,
        outcome=names.column_of("reward"),
        action_column=names.column_of("action"),
        units=units,
        version=__version__,
        objective=fitted.objective,
        is_one_step=last_decision(rows) == 1,
        never_ends=not rows.terminated.any(),
        has_chances=data.overlap and data.overlap.nuisances.decisions.logged_chances is not None,
        shows_nothing=fitted.policy.kind == "no-members",
        irresolution=fitted.policy.irresolution,
        learner=fitted.learner,
        warnings=fitted.warnings,
        found=found,
        effects=drawn,
        effect_count=len(known),
        has_clear_effect=any(math.prod(each["interval"] or [0]) > 0 for each in known),
        forest=drawn and _image(forest(list(map(name_of, drawn)), drawn, level)),
        curve=budget.get("curve") and _image(gain_by_share(budget["curve"], budget["share"])),
        plot=fifths and _image(by_fifths(fifths, "", level)),
    )


def _image(figure: Any) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the table beside the plot has the label in full
        figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(file.getvalue()).decode()


def _number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "unknown"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.{3 if abs(value) >= 1 else 2}g}"


def _percent(share: float) -> str:
    """Rounding must not turn a few into none, or most into all."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _strength(share: float) -> str:
    """Two causes are compared, and both are often weak."""
    return "under 0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.095 else _percent(share)
