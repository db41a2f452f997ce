"""Which texts are one id, action or category, although they were typed or pasted differently."""

import re
import unicodedata
from collections.abc import Iterable

from action_gap.data.reading import match_key

# These show nothing either, but Unicode files them as marks and letters: selectors of a glyph, and fillers.
_UNSEEN = frozenset(map(chr, (0x34F, 0x115F, 0x1160, 0x2800, 0x3164, *range(0xFE00, 0xFE10), 0xFFA0)))
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BREAK = re.compile(r"[\t-\r\x1c-\x1f\x85\u2028\u2029]")


def bare(text: str) -> str:
    """Without invisible characters, odd spacing and closing full stops. A point elsewhere counts: 1.1 is not 11."""
    text = " ".join(text.split())
    if not (text.isascii() and text.isprintable()):
        text = _TERMINAL_COLOUR.sub("", text)
        shown = "".join(c for c in text if unicodedata.category(c) not in ("Cc", "Cf") and c not in _UNSEEN)
        text = unicodedata.normalize("NFC", " ".join(shown.split()))
    return text.rstrip(". ") or text


def without_stray_breaks(texts: list[str]) -> list[str]:
    """A text with a tab or a line break inside it loses that, if it is then one of the others."""
    if not _BREAK.search("".join(texts)):
        return texts
    whole = {bare(text) for text in texts if not _BREAK.search(text.strip())}
    joined = (_BREAK.sub("", text) if bare(text) not in whole else text for text in texts)
    return [short if bare(short) in whole else text for text, short in zip(texts, joined, strict=True)]


def label_key(label: str) -> str:
    """What a label is matched by with those of earlier rows. Letter case does not count either."""
    return match_key(bare(label))


def plainest(labels: Iterable[str]) -> dict[str, str]:
    """For each bare text among the labels, the shortest of its spellings."""
    return {bare(label): label for label in sorted(labels, key=lambda label: (len(label), label), reverse=True)}
