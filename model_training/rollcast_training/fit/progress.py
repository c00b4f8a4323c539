import sys
from typing import Never

from tqdm import tqdm


def progress_bar(name: str, measure: str, done: float, total: float, *, quiet: bool = False) -> "tqdm[Never]":
    """On stderr. Where that is a log and no terminal, it is redrawn seldom."""
    layout = f"{name} {{percentage:3.0f}}%|{{bar}}| {measure}{{postfix}}"
    interval = 0.5 if sys.stderr.isatty() else 10
    return tqdm(total=total, initial=done, bar_format=layout, mininterval=interval, miniters=0, disable=quiet)
