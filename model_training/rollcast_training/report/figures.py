"""The look that all pictures share."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, findfont, findSystemFonts, fontManager, ttfFontProperty
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

log = logging.getLogger(__name__)

ACTUAL, MODEL, NAIVE = "#1f2937", "#2563eb", "#d97706"
_MAIN_FONT = "DejaVu Sans"  # it comes with matplotlib


def to_png(draw: Callable[[Figure], None], width: float = 5.5, height: float = 3.4) -> bytes:
    """Calls `draw` on a new figure in the shared style, and returns the PNG. Sizes are in inches."""
    style = {
        "font.family": _MAIN_FONT,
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
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        # matplotlib warns of each character in each picture, where one line of ours names them all.
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure, content = Figure((width, height), dpi=150, layout="constrained"), io.BytesIO()
        draw(figure)
        _set_fonts(figure)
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


def _set_fonts(figure: Figure) -> None:
    """Lets the system's fonts draw what the main one lacks, such as a column's name in Chinese or Thai."""
    # Asking for the ticks' labels is what fills in their text.
    labels = [label for axes in figure.axes for label in (*axes.get_xticklabels(), *axes.get_yticklabels())]
    texts = [*labels, *figure.findobj(Text)]
    characters = {character for text in texts for character in text.get_text() if character.isprintable()}
    lacking = characters - _drawn_by(FT2Font(findfont(_MAIN_FONT)), characters)
    if lacking:
        for text in texts:
            text.set_fontfamily([_MAIN_FONT, *_fallback_families(frozenset(lacking))])


class _SystemFont(NamedTuple):
    entry: FontEntry
    characters: frozenset[str]
    """Those that it draws, of the ones that were asked for."""


@cache
def _fallback_families(characters: frozenset[str]) -> tuple[str, ...]:
    """The font that draws the most of these characters, then the one that draws the most of the rest, and so on."""
    fonts, families = _system_fonts(characters), []
    while useful := [font for font in fonts if font.characters & characters]:
        best = max(useful, key=lambda font: len(font.characters & characters))
        fontManager.addfont(best.entry.fname)
        families.append(best.entry.name)
        characters -= best.characters
    if characters:
        log.warning(
            "No installed font has the characters %s, so pictures show boxes in their place. "
            "Install one that does: on Debian, fonts-noto-cjk and fonts-noto-core cover most scripts.",
            "".join(sorted(characters)),
        )
    return tuple(families)


def _system_fonts(characters: frozenset[str]) -> list[_SystemFont]:
    """Plain sans-serif fonts first. The files are read, since matplotlib's own list misses any that are newer."""
    fonts = []
    for path in findSystemFonts():
        try:
            font = FT2Font(path)
            entry = ttfFontProperty(font)
        except (OSError, RuntimeError, ValueError):  # damaged, or made of bitmaps
            continue
        if "lastresort" not in entry.name.lower().replace(" ", ""):  # such a font has a box for every character
            fonts.append(_SystemFont(entry, _drawn_by(font, characters)))
    return sorted(fonts, key=lambda font: _preference(font.entry))


def _preference(font: FontEntry) -> tuple[bool, bool, str]:
    is_regular = font.style == "normal" and font.weight in (400, "normal")
    return not is_regular, "Sans" not in font.name, font.name


def _drawn_by(font: FT2Font, characters: Iterable[str]) -> frozenset[str]:
    return frozenset(character for character in characters if font.get_char_index(ord(character)))
