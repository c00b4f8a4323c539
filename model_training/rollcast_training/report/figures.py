"""The look that all pictures share."""

import io
import math
from collections.abc import Callable
from functools import cache

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from noto_cjk_sans_jp_regular import FONT_PATH

ACTUAL, MODEL, YARDSTICK = "#1f2937", "#2563eb", "#d97706"


def to_png(draw: Callable[[Figure], None], width: float = 5.5, height: float = 3.4) -> bytes:
    style = {
        "font.family": ["DejaVu Sans", _east_asian_font()],
        "font.size": 9,
        "text.parse_math": False,  # a column name may hold dollar signs
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#9ca3af",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.titlelocation": "left",
        "grid.color": "#eceef1",
        "legend.frameon": False,
    }
    with mpl.rc_context(style):  # type: ignore[arg-type]
        figure, content = Figure((width, height), dpi=150, layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(content, format="png")
    return content.getvalue()


def label_times(axes: Axes, zone: str) -> None:
    """Every day is named with its month, and the axis with the dates it spans."""
    ticks = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    firsts = ["%Y", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    formatter = ConciseDateFormatter(  # type: ignore[no-untyped-call]
        locator, formats=ticks, zero_formats=firsts, show_offset=False
    )
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(formatter)
    days = dict.fromkeys(str(np.datetime64(math.floor(day), "D")) for day in axes.dataLim.intervalx)
    axes.set_xlabel(" to ".join(days) + (f" ({zone})" if zone != "UTC" else ""))


@cache
def _east_asian_font() -> str:
    """It holds Chinese, Japanese and Korean, which matplotlib's own font lacks."""
    fontManager.addfont(str(FONT_PATH))
    return "Noto Sans CJK JP"
