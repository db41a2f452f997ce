import copy
import json
import pickle

import pandas as pd
import pytest

from action_gap.results import Part, Result, Table


class Gain(Part):
    action: str
    estimate: float | None


class Study(Result):
    rows: int
    gains: list[Gain]

    def blocks(self):
        yield Table([("action", "gain"), *((gain.action, gain.estimate) for gain in self.gains)])
        yield f"The best is {self.gains[0].action}."


def test_a_result_serves_wherever_a_dict_does():
    result = Study(rows=2, gains=[Gain(action="coach")])
    plain = {"rows": 2, "gains": [{"action": "coach", "estimate": None}]}
    assert result == plain == json.loads(json.dumps(result)) == dict(**result)
    assert pd.DataFrame([result, result])["rows"].tolist() == [2, 2]
    for again in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert again == plain and again.gains[0].action == "coach"
    with pytest.raises(AttributeError, match="Study has no 'gain'"):
        result.gain  # noqa: B018


def test_users_text_stays_text():
    result = Study(gains=[Gain(action="<b>\x1b", estimate=0.12345)])
    assert result.summary() == "action   gain\n<b>\\x1b  0.123\nThe best is <b>\\x1b."
    assert "<b>" not in result._repr_html_() and result._repr_html_().count("&lt;b&gt;") == 2
