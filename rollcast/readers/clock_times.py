"""Times of day written as text, with their UTC offsets. The patterns suit both `re` and polars."""

import polars as pl

from rollcast_core.time.clock import DAY, HOUR, MINUTE, SECOND

CLOCK_TAIL = r"(?:[T\s_]\d\d?:\d|T\d{6}|T\d\d(?:Z|$)|\s\d\d?(?:h\d\d|\s?[AaPp]\.?[Mm]\b|(?:\.\d\d){1,2}(?:$|\s))).*$"
"""All that follows the date in a timestamp."""

CLOCK = (
    r"(?i)^[T\s_]?(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r"\s*(?:(?P<half>[ap])\.?\s?m\.?|uhr)?"
    r"\s*(?P<zone>z|[a-z]{3,5})?\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?"
    r"(?:\s*[(\[].*[)\]]|\s[a-z]{3,5})?$"
)
RANGE_END = r"\s(?:[-\u2013]|to|bis)\s\d.*$"
"""The second half of `00:00 - 00:15`."""

_FRACTION = r"(:\d\d:\d\d|\d{6})[.,](\d+)"
_BARE_RANGE = r"^(\d\d?:\d\d)[-\u2013](\d\d?:\d\d)$"


def start_of_range(clocks: pl.Series) -> pl.Series:
    """`08:00-09:00` is a range if its end moves along. Otherwise that is an offset."""
    ranges = clocks.str.extract(_BARE_RANGE, 2).n_unique() > 3
    return clocks.str.replace(_BARE_RANGE, "$1") if ranges else clocks


def split_fraction(clocks: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """The `clock` in whole seconds, which has few distinct values, and its `fraction` in microseconds."""
    digits = clocks.str.extract(_FRACTION, 2).str.pad_end(6, "0").str.head(6)
    whole = clocks.str.replace(_FRACTION, "$1").cast(pl.Categorical)
    return whole.alias("clock"), digits.cast(pl.Int32, strict=False).fill_null(0).alias("fraction")


def read_clocks(texts: pl.Series) -> pl.DataFrame:
    """`since_midnight` (null if unreadable) and `offset` in microseconds, to the second, and the `zone` named."""

    def number(group: str) -> pl.Expr:
        return pl.col(group).cast(pl.Int64, strict=False)

    hour, minute, second = number("hour"), number("minute").fill_null(0), number("second").fill_null(0)
    half, zone = pl.col("half").str.to_lowercase(), pl.col("zone").str.to_uppercase()
    full_hour = pl.when(half == "p").then(hour % 12 + 12).when(half == "a").then(hour % 12).otherwise(hour)
    since_midnight = full_hour * HOUR + minute * MINUTE + second * SECOND
    offset = number("zone_hour") * HOUR + number("zone_minute").fill_null(0) * MINUTE
    fits = (hour <= 24) & (minute < 60) & (second <= 60) & (since_midnight <= DAY)
    return (
        texts.str.extract_groups(CLOCK)
        .struct.unnest()
        .select(
            since_midnight=pl.when(fits & (offset.fill_null(0) <= 14 * HOUR)).then(since_midnight),
            offset=pl.when(pl.col("sign") == "-")
            .then(-offset)
            .when(pl.col("sign") == "+")
            .then(offset)
            .when(zone.is_in(["Z", "UTC", "GMT"]))
            .then(0),
            zone=zone,
        )
    )
