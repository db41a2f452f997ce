"""The report of `gaps`: one HTML page that needs nothing else. The template escapes all text."""

import base64
import io
import math
from pathlib import Path
from typing import Any

from action_gap import __version__
from action_gap.advice.practice import Practice
from action_gap.evaluation.horizon import last_decision
from action_gap.offline.interface import Fitted
from action_gap.plots.calibration import by_fifths
from action_gap.training.preparation import Prepared

PAGE = "report.html"
_MOST_HEADLINES, _MOSTLY = 3, 0.6


def page(fitted: Fitted, data: Prepared, practice: Practice | None) -> str:
    """With no `practice`, it says only what cannot be known."""
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    actions = fitted.policy.spec.discrete_actions("").values
    environment.filters |= {"number": _number, "percent": _percent, "label": lambda index: _label(actions[index])}
    tree = practice.tree() if practice and practice.decided.any() else None
    leaves: list[dict[str, Any]] = (
        [practice.advice_for(rows) | {"where": where} for where, rows in tree.leaves()] if practice and tree else []
    )
    costly = sorted(
        (leaf for leaf in leaves if leaf["best_in"] > _MOSTLY and leaf["loss"] > 0),
        key=lambda x: -x["loss"] * x["share"],
    )
    fifths = (fitted.details["checks"] or {}).get("calibration_fifths")
    return environment.from_string(Path(__file__).with_name(PAGE).read_text(encoding="utf-8")).render(
        name=data.source.name if data.source.path else "these logs",
        logs=data.source.memory,
        held_out=data.held_out and data.held_out.memory,
        version=__version__,
        objective=fitted.objective,
        is_one_step=last_decision(data.source.memory) == 1,
        never_ends=not data.source.memory.terminated.any(),
        irresolution=fitted.policy.irresolution,
        learner=fitted.learner,
        warnings=fitted.warnings,
        found=fitted.details,
        practice=practice,
        tree=tree,
        costly=costly[:_MOST_HEADLINES],
        plot=fifths and _image(by_fifths(fifths, "", fitted.details["level"])),
    )


def _image(figure: Any) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(file.getvalue()).decode()


def _label(action: Any) -> str:
    if isinstance(action, tuple):
        return ", ".join(map(_label, action))
    return f"{action:g}" if isinstance(action, float) else str(action)


def _number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "unknown"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.{3 if abs(value) >= 1 else 2}g}"


def _percent(share: float) -> str:
    """Rounding must not turn a few into none, or most into all."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
