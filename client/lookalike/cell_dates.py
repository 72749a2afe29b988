"""Dates as spreadsheets show them."""

import re
from contextlib import suppress
from datetime import datetime

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_TIME = r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:\s?(?P<half>[AP]M))?)?"
# `a` is the day and `b` the month, unless the form is written in either order.
_FORMS = [
    (re.compile(form + _TIME, re.IGNORECASE), either)
    for form, either in [
        (r"(?P<year>\d{4})([-/.])(?P<b>\d\d?)\2(?P<a>\d\d?)", False),
        (r"(?P<a>\d\d?)\. ?(?P<b>\d\d?)\. ?(?P<year>\d{4})", False),
        (r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<year>\d\d)", False),
        (r"(?P<a>\d\d?)\.?[- ](?P<b>[a-z]{3,9})\.?[- ](?P<year>\d{4}|\d\d)", False),
        (r"(?P<b>[a-z]{3,9})\.? (?P<a>\d\d?),? (?P<year>\d{4})", False),
        (r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<year>\d{4}|\d\d)", True),
        (r"(?P<a>\d\d?)-(?P<b>\d\d?)-(?P<year>\d{4})", True),
    ]
]


def date_in(cell: str) -> dict[str, str] | None:
    """The date in ISO 8601, if the "day" and if the "month" comes first. A year without its century has no reading."""
    for form, either in _FORMS:
        if found := form.fullmatch(cell):
            a, b = found["a"], found["b"]
            orders = {"day": (a, b), "month": (b, a) if either else (a, b)}
            readings = {first: text for first, (day, month) in orders.items() if (text := _iso(found, day, month))}
            return (readings if len(found["year"]) == 4 else {}) if readings else None
    return None


def _iso(found: re.Match[str], day: str, month: str) -> str | None:
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].upper() == "PM")
    with suppress(ValueError):
        number = _MONTHS.get(month.lower()) or int(month)
        moment = datetime(int(found["year"]) or 2000, number, int(day), hour, minute, second)
        return moment.isoformat() if found["hour"] else moment.date().isoformat()
    return None
