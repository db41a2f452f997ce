"""How datasets, runs and policies show themselves in a notebook: a heading, and a table of facts."""

from collections.abc import Mapping
from typing import Any

from action_gap.results import Block, Table, as_html
from action_gap.spec import Spec, listing

_LONGEST_FACT = 200
_IN_A_LINE = ("learner", "members", "irresolution", "actions")


def spec_facts(spec: Spec) -> dict[str, str]:
    features = f"{len(spec.features):,}: {listing(spec.feature_names)}"
    observed = {"picture": spec.picture.describe()} if spec.picture else {"features": features}
    return observed | {"actions": spec.actions.describe()}


def record_facts(record: Any) -> dict[str, Any]:
    """Of a run's `Record`."""
    return {"learner": record.learner or record.algo, "environment": record.environment, "gamma": record.gamma}


def facts_html(heading: str, facts: Mapping[str, Any], *more: Block) -> str:
    """Facts that are None are left out. All text is escaped."""
    rows = [(name, _short(value)) for name, value in facts.items() if value is not None]
    return as_html([Table([heading, *rows], has_header=False), *more])


def policy_text(policy: Any) -> str:
    facts = (f"{name} {value}" for name, value in _policy_facts(policy).items() if name in _IN_A_LINE and value)
    return f"<{type(policy).__name__}: {', '.join(map(_short, facts)) or 'no spec'}>"


def policy_html(policy: Any) -> str | None:
    facts = _policy_facts(policy)
    return facts_html(type(policy).__name__, facts) if facts else None


def _policy_facts(policy: Any) -> dict[str, Any]:
    """A user's class may not have set its spec yet, and may have a `record` of its own."""
    if not isinstance(spec := getattr(policy, "spec", None), Spec):
        return {}
    record = getattr(policy, "record", None)
    facts = record_facts(record) if hasattr(record, "algo") else {}
    members = len(policy.members) if isinstance(getattr(policy, "members", None), list) else None
    return facts | {"members": members, "irresolution": getattr(policy, "irresolution", None), **spec_facts(spec)}


def _short(value: Any) -> Any:
    return f"{value[:_LONGEST_FACT]}..." if isinstance(value, str) and len(value) > _LONGEST_FACT else value
