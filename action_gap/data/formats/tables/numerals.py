"""Numbers as offices write them, such as $1,200.50, 12% and (0.16), respelt so that Arrow can parse them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|kr\.?|zł|Kč|Rs\.?|円|元"
    r"|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|SGD|HKD"
)
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_AMOUNT = (
    rf"^(?P<a>[-+( ]*)(?P<before>%|{_CURRENCY})?(?P<b>[-+( ]*)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?{_EXPONENT})"
    rf"(?P<c>[-) ]*)(?P<after>%|{_CURRENCY})?(?P<d>[-) ]*)$"
)
# What may stand around the digits, which are the #.
_SIGNS = {"#": "", "+#": "", "-#": "-", "#-": "-", "(#)": "-"}
_FULL_WIDTH = r"^[ -~\x{3000}\x{ff01}-\x{ff5e}\x{ffe0}-\x{ffe6}]+$"
_RESPELT = {
    r"\p{Zs}+": " ",
    r"[\x{2212}\x{2013}]": "-",
    r"\x{2019}": "'",
    r"US[D$]": "$",
    "EUR": "€",
    "GBP": "£",
    rf"^(?:({_CURRENCY}) ?-+|-+ ?({_CURRENCY}))$": r"\1\2 0",  # a spreadsheet's accounting format shows 0 as a dash
}
DIGITS = rf"^[-+]?[.,]?\d[\d.,' ]*{_EXPONENT}$"
# By the decimal mark. Until that is known, only spaces and apostrophes are sure to group digits.
_THOUSANDS = {None: "[' ]", ".": "[,' ]", ",": "[.' ]"}


def has(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which cells [N] match. A null does not."""
    return pc.fill_null(pc.match_substring_regex(text, pattern), False).to_numpy()


def without_units(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Each amount as its sign and digits, and its currency or percent sign, or null. Other cells keep their text."""
    text = text.cast(pa.string())
    if not (has(text, r"[^-+\d.,eE]|-$").any() and has(text, r"[\p{Nd}\p{Sc}]").any()):
        return text, pa.chunked_array([pa.nulls(len(text), pa.string())])
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.if_else(has(text, _FULL_WIDTH), pc.utf8_normalize(text, "NFKC"), text)
    respelt = text
    for pattern, usual in _RESPELT.items():
        respelt = pc.replace_substring_regex(respelt, pattern, usual)
    a, before, b, digits, c, after, d = pc.extract_regex(respelt, _AMOUNT).flatten()
    around = pc.replace_substring(pc.binary_join_element_wise(a, b, "#", c, d, ""), " ", "")
    sign = pa.array(_SIGNS.values()).take(pc.index_in(around, pa.array(_SIGNS)))
    unit = pc.binary_join_element_wise(before, after, "")
    is_amount = sign.is_valid().to_numpy() & ~has(unit, ".%|%.")
    units = pc.if_else(is_amount & has(unit, "."), unit, None)
    return pc.if_else(is_amount, pc.binary_join_element_wise(sign, digits, ""), text), units


def doubtful(mark: str) -> str:
    """The pattern of digits in which that mark could be the decimal one, or could group thousands."""
    return rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def sure_mark(digits: pa.ChunkedArray) -> str | None:
    """The decimal mark, if a column of numbers has cells that fit no other, such as 0,5 or 1,200.5."""
    numbers = digits.filter(has(digits, DIGITS))
    if 2 * len(numbers) <= len(digits) - digits.null_count:
        return None
    point, comma = (has(numbers, f"{_grouped(m)}|^[-+]?\\d*([{m}]\\d*)?{_EXPONENT}$") for m in ".,")
    is_list = has(numbers, r"^\d+(,\d+){2,}$") & ~point  # such as 1,2,3
    return None if point.sum() == comma.sum() or is_list.any() else "." if point.sum() > comma.sum() else ","


def likely_mark(digits: pa.ChunkedArray, units: pa.ChunkedArray, doubts_points: bool, in_sheet: bool) -> str | None:
    """For a column in which every cell fits both marks. Unless it `doubts_points`, 1.234 shows nothing."""
    if has(digits, doubtful(",")).any():
        is_money = has(units, "^[$£¥₹]$").any()  # these are written with a decimal point
        return "." if is_money or _groups_thousands(digits, ",", in_sheet) else None
    return "," if doubts_points and _groups_thousands(digits, ".", in_sheet) else None


def plain(digits: pa.ChunkedArray, units: pa.ChunkedArray, mark: str | None, doubts_points: bool) -> pa.ChunkedArray:
    """As programs write them, with a percentage as a fraction. What does not fit the `mark` will not parse."""
    if (is_grouped := has(digits, _grouped(mark))).any():
        digits = pc.if_else(is_grouped, pc.replace_substring_regex(digits, _THOUSANDS[mark], ""), digits)
    if mark == ",":
        digits = pc.replace_substring(pc.replace_substring(digits, ".", "?"), ",", ".")
    elif mark is None and doubts_points:
        digits = pc.if_else(has(digits, doubtful(".")), "?", digits)
    if units.null_count == len(units):
        return digits
    # Moving the point in the text makes 7% just the float that 0.07 is.
    is_percent = has(units, "%") & has(digits, r"^[-+]?\d*\.?\d*$")
    fractions = pc.binary_join_element_wise(pc.if_else(is_percent, digits, None), "e-2", "").cast(pa.float64())
    digits = pc.replace_substring_regex(digits, r"^([-+]?\d+)\.0*$|^([-+]?\d*\.\d*[1-9])0+$", r"\1\2")
    return pc.if_else(has(units, "%"), pc.fill_null(fractions.cast(pa.string()), "?"), digits)


def _grouped(mark: str | None) -> str:
    in_lakhs = r"(,\d\d)*" * (mark == ".")
    return rf"^[-+]?[1-9]\d{{0,2}}{in_lakhs}({_THOUSANDS[mark]}\d{{3}})+([{mark or '.'}]\d*)?$"


def _groups_thousands(numbers: pa.ChunkedArray, mark: str, in_sheet: bool) -> bool:
    """As in 870 beside 2,325, which as a fraction would be far smaller. 999 may only stand for a missing value.

    A text file that has 2325 does not group its digits. A sheet's stored numbers show nothing of that.
    """
    marked, hundreds = (numbers.filter(has(numbers, each)) for each in (doubtful(mark), r"^[-+]?[1-9]\d\d+$"))
    if not len(marked) or has(hundreds, "999").all() or (not in_sheet and has(numbers, r"^[-+]?\d{4}").any()):
        return False
    fractions = np.abs(pc.replace_substring(marked, mark, ".").cast(pa.float64()).to_numpy())
    return bool(np.abs(hundreds.cast(pa.float64()).to_numpy()).max() > 10 * np.median(fractions))
