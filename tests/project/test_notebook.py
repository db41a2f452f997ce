"""The shipped notebook, run as a kernel runs it: each cell shows the value of its last expression."""

import ast
import json
from pathlib import Path

import pytest
from builders import PROJECT


@pytest.mark.ci
def test_a_wrapped_environment_gets_a_curve_and_a_report_in_under_15_lines():
    notebook = json.loads((PROJECT / "examples/own_environment.ipynb").read_text())
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    assert sum(bool(line.strip()) for cell in cells for line in cell["source"]) < 15
    names, shown = {"__name__": "__main__"}, []
    for cell in cells:
        *body, last = ast.parse("".join(cell["source"])).body
        is_shown = isinstance(last, ast.Expr)
        exec(compile(ast.Module(body if is_shown else [*body, last], []), "cell", "exec"), names)
        shown += [eval(ast.unparse(last), names)] if is_shown else []
    logs, curve, (evaluation,), answer = shown
    assert "150 episodes" in logs._repr_html_()
    assert curve._repr_png_().startswith(b"\x89PNG")
    assert list(curve.axes[0].lines[0].get_xdata()) == list(range(200, 1001, 200))
    assert evaluation.return_mean > 2 * evaluation.behaviour_return
    assert "<img" in Path(answer.report).read_text()
