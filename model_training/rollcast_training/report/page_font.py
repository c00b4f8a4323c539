"""A browser may have no East Asian font, so the page carries the few glyphs that it needs."""

import io
import unicodedata

from fontTools.subset import Subsetter  # type: ignore[import-untyped]
from fontTools.ttLib import TTFont  # type: ignore[import-untyped]
from noto_cjk_sans_jp_regular import FONT_PATH


def east_asian_glyphs(text: str) -> bytes:
    """An OpenType font, or nothing if the text has no such character."""
    wide = {ord(character) for character in set(text) if unicodedata.east_asian_width(character) in "WFH"}
    if not wide:
        return b""
    subsetter, content = Subsetter(), io.BytesIO()
    subsetter.populate(unicodes=wide)
    with TTFont(str(FONT_PATH)) as font:
        subsetter.subset(font)
        font.save(content)
    return content.getvalue()
