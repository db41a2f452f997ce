"""The record of what an import or export decided."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol, TypeVar

from action_gap.errors import warn


class Survey(Protocol):
    def judge(self, notes: "Notes") -> None: ...


Kind = TypeVar("Kind", bound=Survey)


class Notes:
    """Sentences that are printed, and stored in the dataset's metadata. Each stands once, however many parts say it."""

    def __init__(self, *sentences: str) -> None:
        self._sentences = {sentence: sentence for sentence in sentences}
        self._counts: Counter[str] = Counter()
        self._places: dict[str, str] = {}
        self._cautions: dict[str, None] = {}
        self._surveys: dict[type, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._sentences.values())

    def append(self, sentence: str) -> None:
        self._sentences[sentence] = sentence

    def caution(self, sentence: str) -> None:
        """A decision that may well be wrong, so it is also a warning."""
        self.append(sentence)
        self._cautions[sentence] = None

    def tally(self, template: str, count: int, noun: str, first: str = "", caution: bool = False) -> None:
        """Add to the count that stands for `{count}`. `{first}` is the place given with the first."""
        if count:
            self._counts[template] += int(count)
            place = self._places.setdefault(template, first)
            self._sentences[template] = template.format(count=counted(self._counts[template], noun), first=place)
            self._cautions |= {template: None} if caution else {}

    def survey(self, kind: type[Kind]) -> Kind:
        """The one that every part adds to, for a decision that only all of them together can show."""
        return self._surveys.setdefault(kind, kind())

    def judge(self) -> None:
        for survey in self._surveys.values():
            survey.judge(self)

    def finished(self) -> list[str]:
        """Judge the surveys and issue the warnings, now that their counts are whole."""
        self.judge()
        for key in self._cautions:
            warn(self._sentences[key])
        return list(self)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
