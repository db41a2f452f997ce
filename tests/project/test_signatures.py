"""What an editor sees agrees with what runs."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import action_gap
from action_gap.agents import AGENTS
from action_gap.data.import_options import ImportOptions
from action_gap.envs.recipe import Recipe
from action_gap.offline import LEARNERS

LEARNER_CONFIGS = [LEARNERS[name].config for name in LEARNERS.built_in]
CONFIGS = {
    **dict.fromkeys(["fit", "learn"], LEARNER_CONFIGS),
    **dict.fromkeys(["generate", "generate_dataset"], (Recipe,)),
    **dict.fromkeys(["import_dataset", "import_to_file"], (ImportOptions,)),
    "train": [kind.config for kind in AGENTS.values()],
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_signature_spells_out_every_option_and_its_docstring_explains_it(name):
    function = getattr(action_gap, name)
    parameters = inspect.signature(function).parameters
    options = {option for config in CONFIGS[name] for option in config.__dataclass_fields__}
    assert options - set(parameters) == set(), f"Add each to {name} as `OPTION: TYPE | None = None`."
    assert {parameters[option].default for option in options} == {None}
    # An argument that is neither an option nor read by the function would be dropped in silence.
    (definition,) = ast.parse(inspect.getsource(function)).body
    read = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
    assert set(parameters) - options - read == set()
    assert set(re.findall(r"^    (\w+): \S", function.__doc__, re.MULTILINE)) == set(parameters) - {"unknown"}


def test_an_unknown_option_is_still_a_usage_error():
    with pytest.raises(action_gap.UsageError, match="--colour does not apply"):
        action_gap.generate("pendulum", 1, colour="red")


def test_static_tools_see_every_lazy_name():
    source = Path(action_gap.__file__).read_text()
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    seen = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert seen == {name: f"action_gap.{home}" for name, home in action_gap._HOMES.items()}
