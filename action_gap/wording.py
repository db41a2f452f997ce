"""Messages and help are written once, naming options as `--flags`. Here they are fitted to whoever reads them."""

import inspect
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

# The switches whose opposite is not --no-NAME.
OPPOSITES = {"discrete": "--continuous"}
# The rules of the public functions' options, by name. They tell a flag's value from the next word of the sentence.
RULES: dict[str, list[Any]] = defaultdict(list)

_OPTION = re.compile(r"(?<![^ (])--[a-z][a-z\d-]*(?![a-z\d_/-]|\.\w)")
# Text that stands as it is: a quotation or a command.
_LITERAL = r"`[^`]*`|(?<!\w)'[^']*'|\"[^\"]*\"|(?<!an )\bactiongap [a-z].*"
# That, and the rest of a sentence that says which command it is for.
_FOR_ANOTHER = re.compile(
    rf"{_LITERAL}|(?:\b(?:Fit|Import)|(?<=[,:] )(?:or )?(?:fit|import|downsample)|\b(?:use|run) (?:eval|fit)) .*"
)
_ADVICE = re.compile(r"(?:choose|cut|give|leave|log|lower|name|pass|put|raise|set|try|use)\b", re.IGNORECASE)
_WORD = r"""(?:'[^']*'|"[^"]*")+|[.,](?=[.,]?(?:\s|$))|(?!--)[^\s`(]\S*?(?=[.,;:)]*(?:\s|$))"""
_MENTION = re.compile(rf"{_LITERAL}|(?P<flag>{_OPTION.pattern})(?: (?P<word>{_WORD}))?")
_NO_VALUE = re.compile(r"and|or|to|too|instead|is|must|needs?|says")
_AFTER_VALUE = re.compile(r"[.,;)]|$| (?:--|or |if |to )")
_TURNING_ON = re.compile(r"\b(?:add|but|even|pass|try|use|with)(?:\b[^.]* or|(?: --\S+(?: \S+)?)*) $", re.IGNORECASE)


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def opposite(name: str) -> str:
    """The flag that turns an option off."""
    return OPPOSITES.get(name, flag_name(f"no_{name}"))


def options_of(job: Callable[..., object]) -> set[str]:
    """The flags that a function's arguments could have."""
    return {spell(name) for name in inspect.signature(job).parameters for spell in (flag_name, opposite)}


def in_python(message: str) -> str:
    """With arguments for flags: "Pass --batch-size 8 or --no-guards" has `batch_size=8` and `guards=False`."""
    return _MENTION.sub(_as_argument, message)


def _as_argument(found: re.Match[str]) -> str:
    if not found["flag"]:
        return found[0]
    name, rest = found["flag"][2:].replace("-", "_"), found[0].removeprefix(found["flag"])
    turned_off = [each for each in (name.removeprefix("no_"), *OPPOSITES) if opposite(each) == found["flag"]]
    if turned_off and found["word"] != "must":  # in "--continuous must be", it is an option of its own
        return f"`{turned_off[0]}=False`{rest}"
    if found["word"] and (value := _value(name, found["word"], found.string[found.end() :])):
        return f"`{name}={value}`"
    is_switch = any(not rule.metavar for rule in RULES.get(name, ()))
    return f"`{name}{'=True' * bool(is_switch and _TURNING_ON.search(found.string[: found.start()]))}`{rest}"


def _value(name: str, word: str, following: str) -> str | None:
    """How Python spells the word after a flag, if it is the flag's value."""
    for rule in RULES.get(name, ()):
        if word == rule.metavar:
            return word
        with suppress(ValueError):
            value = rule.parse("".join(shlex.split(word)) if word[0] in "'\"" else word)
            if (
                rule.metavar
                and rule.accepts(value)
                and not (_takes_any_word(rule) and _is_prose(name, word, following))
            ):
                return repr(value)
    return word if re.fullmatch(r"-?\d[\d.e+-]*", word) else None


def _takes_any_word(rule: Any) -> bool:
    return rule.accepts("word")


def _is_prose(name: str, word: str, following: str) -> bool:
    """A plain word is a value only at the end of a phrase, or as the learner that a sentence is about."""
    is_placed_as_value = name == "algo" or _AFTER_VALUE.match(following)
    return bool(re.fullmatch("[a-z]+", word) and (_NO_VALUE.fullmatch(word) or not is_placed_as_value))


def suited(message: str, options: Collection[str]) -> str:
    """The message for a command that has only those `options`, such as a warning of `fit` that `gaps` repeats.

    Advice that needs another option is left out. Where one is part of the cause, it becomes a plain word.
    """

    def lacking(text: str) -> list[str]:
        return [option for option in _OPTION.findall(_FOR_ANOTHER.sub("", text)) if option not in options]

    def mended(sentence: str) -> str:
        if not (foreign := lacking(sentence)):
            return sentence
        if not _ADVICE.match(sentence):
            return _as_words(sentence, foreign)
        first, *others = re.split(
            rf"(?:, or|,| or) (?={_ADVICE.pattern}|fit )|,(?: or)? (?=--|`)", sentence.rstrip(".")
        )
        ways = [way for way in others if _ADVICE.match(way)] if lacking(first) else [first, *others]
        kept = ", or ".join(way for way in ways if not lacking(f", {way}"))
        return kept and f"{kept[0].upper()}{kept[1:]}."

    def mended_line(line: str) -> str:
        if not (foreign := lacking(line)):
            return line
        return " ".join(filter(None, map(mended, re.split(r"(?<=\.) (?=[A-Z])", line)))) or _as_words(line, foreign)

    return "\n".join(map(mended_line, message.split("\n")))


def as_settings(message: str, options: Collection[str]) -> str:
    """The message for a command with those `options`, which takes all others from a file, spelt as keywords."""
    return _as_words(message, set(_OPTION.findall(_FOR_ANOTHER.sub("", message))) - set(options))


def _as_words(text: str, options: Collection[str]) -> str:
    return _OPTION.sub(lambda found: f"`{found[0][2:].replace('-', '_')}`" if found[0] in options else found[0], text)
