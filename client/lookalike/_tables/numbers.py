"""Numbers as spreadsheets show them."""

import re
from decimal import Decimal
from typing import NamedTuple

_UNIT = r"[$€£¥₹₩₽₺₪]|(?:US|[ACR])\$|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł"
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<before>{_UNIT}) *(?P<late_sign>-?))?(?P<digits>[0-9.,][0-9.,' ]*?)"
    rf"(?P<exponent>[eE][-+][0-9]{{1,2}})?(?: ?(?P<after>%|{_UNIT}))?"
)
_PHONE = re.compile(r"\+(?:\d{7,}|\d+[ (/-][\d ()/-]+)")
_PLAIN = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")


def _notation(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{other}' ])\d{{3}}(?:\1\d{{3}})*"
    lakhs = rf"[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return re.compile(rf"(?:0|[1-9]\d*|{grouped}|{lakhs}|(?=[{mark}]))(?:[{mark}]\d+)?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


class Number(NamedTuple):
    """A cell's value under each decimal mark that it can be read with, and its currency or percent sign."""

    readings: dict[str, int | float]
    unit: str


def number_in(cell: str) -> Number | None:
    text = cell if cell.isascii() else cell.translate(_PLAIN)
    if text[0] == "(" and text[-1] == ")":
        text = f"-{text[1:-1]}"
    elif text[-1] == "-" and text[-2:-1].isdigit() and ("." in text or "," in text):
        text = f"-{text[:-1]}"
    if len(text) > 64 or _PHONE.fullmatch(cell) or not (found := _DRESSED.fullmatch(text)):
        return None
    unit = found["before"] or found["after"] or ""
    sign = "-" if found["sign"] == "-" or found["late_sign"] else ""
    readings: dict[str, int | float] = {}
    for mark, notation in _NOTATIONS.items():
        if notation.fullmatch(found["digits"]):
            bare = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(mark, ".")
            literal = f"{sign}{bare}{found['exponent'] or ''}"
            if unit == "%":
                readings[mark] = float(Decimal(literal).scaleb(-2))
            elif found["exponent"] or "." in bare:
                readings[mark] = float(literal)
            elif -(2**63) <= int(literal) < 2**63:
                readings[mark] = int(literal)
    return Number(readings, unit) if readings else None
