"""Lengths of time as people write them: 90s, 5m, 1h, 30d."""

import re

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
_UNITS = {"s": 1.0, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def seconds(text: object) -> float:
    match = isinstance(text, str) and re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text)
    if not match:
        raise ValueError(f'expected a duration such as "90s", "5m", "1h" or "30d", found {text!r}')
    return float(match[1]) * _UNITS[match[2]]
