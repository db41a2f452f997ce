"""Logs that can show no gap: saying why, and a policy that claims nothing."""

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.overlap import EstimatedBehaviour
from action_gap.data.support import default_least_chance
from action_gap.ensemble.assembling import FIXED_RULE
from action_gap.ensemble.evidence import UNSUPPORTED, Evidence, Terms
from action_gap.ensemble.familiarity import Familiarity
from action_gap.ensemble.plan import too_few_episodes
from action_gap.ensemble.policy import NoMembersPolicy
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import Objective


def unknowable(rows: Memory, gamma: float) -> Fitted | None:
    """None if members can be fitted to these training rows. Otherwise, its one warning is the reason."""
    behaviour = EstimatedBehaviour.of(rows)
    least = default_least_chance(behaviour.chances.shape[1])
    overlap = behaviour.overlap(rows, least)
    if len(np.unique(rows.actions)) == 1:
        reason = (
            "The logs take only one action, so they say nothing of what another would have done. Log some decisions "
            "that try others."
        )
    else:
        reason = too_few_episodes(rows) or (FIXED_RULE if overlap["fixed_rule"] else "")
    if not reason:
        return None
    terms, cuts = Terms(1, best_verdict=UNSUPPORTED), behaviour.cuts(rows, least)
    evidence = Evidence(terms, np.empty(0), behaviour.model, cuts, Familiarity.of(rows))
    policy = NoMembersPolicy(rows.spec, rows.irresolution, [], evidence)
    return Fitted(policy, Objective(operator="none", gamma=gamma), {"members": 0, "overlap": overlap}, [reason])
