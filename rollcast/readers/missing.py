"""The words and numbers that stand for a missing reading."""

import re
from dataclasses import dataclass

import numpy as np

from rollcast.readers.wording import counted, quoted
from rollcast_core.arrays import Floats

NO_CATEGORY = frozenset(["", "n/a", "#n/a", "nan", "null", "<na>", "\\n"])
"""Narrower than `NO_NUMBER`: `None` and `NA` may well be categories."""

NO_NUMBER = NO_CATEGORY | {
    *("na", "n.a.", "n.a", "n/e", "n/d", "nd", "n.d.", "k.a.", "-nan", "nat", "none", "nil", "(null)"),
    *("missing", "undefined", "unknown", "unavailable", "no data", "not available"),
    *("-", "--", "---", "\u2013", "\u2014", "?", ".", "..", "...", "*", "**", "***", "****", "*****", ":"),
    *("#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}

_CODE = re.compile(
    r"-?9{2,}(\.9+)?|-(200|6999|7999|7{3,}|8{3,})|-?(3276[78]|214748364[78])|65535|4294967295|-?3\.4028\d*e\+38"
)


@dataclass(frozen=True)
class SuspectCode:
    """A number such as -999 that looks like a code for a missing reading. As text, it asks the user to decide."""

    column: str
    code: str
    count: int

    def __str__(self) -> str:
        return (
            f"{self.code} in column {quoted(self.column)} ({counted(self.count, 'row')}) looks like a "
            f"missing-value code: pass --missing={self.code} if it is, or --missing none if it is a reading"
        )


def suspect_codes(column: str, values: Floats) -> list[SuspectCode]:
    """The customary codes among a column's extremes that lie well apart from its readings."""
    readings = values[~np.isnan(values)]
    candidates: list[tuple[float, int]] = []
    for extreme in (np.min, np.max):
        while len(readings) and _CODE.fullmatch(f"{(value := float(extreme(readings))):.15g}"):
            others = readings[readings != value]
            candidates.append((value, len(readings) - len(others)))
            readings = others
    return [
        SuspectCode(column, f"{value:.15g}", count)
        for value, count in candidates
        if _stands_apart(value, count, readings)
    ]


def _stands_apart(value: float, count: int, readings: Floats) -> bool:
    if not len(readings):
        return value < 0
    low, high = float(readings.min()), float(readings.max())
    if value < 0:
        return low >= 0 or low - value > (high - low) / 2
    # A percentage may well touch 99 once or twice.
    return value - high > high - low and value > 1.5 * high and (value >= 999 or count > 2)
