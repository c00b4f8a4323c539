"""What column names say about their columns."""

import re
import unicodedata


def folded(name: str) -> str:
    """A name without its letter case and spacing."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def words(name: str) -> list[str]:
    """Splits a name into lower-case words, at punctuation, digits and camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", folded(spaced))


class Vocabulary:
    """A set of words, in several languages, that mark a column's name as meaning one thing."""

    def __init__(self, spellings: str) -> None:
        self._words = frozenset(spellings.split())

    def plus(self, spellings: str) -> "Vocabulary":
        """Returns a vocabulary with these words too."""
        return Vocabulary(" ".join([*self._words, spellings]))

    def occurs_in(self, name: str) -> bool:
        """Tells whether any word of the name is in the vocabulary."""
        return not self._words.isdisjoint(words(name))

    def spells(self, name: str) -> bool:
        """Tells whether all words of the name are in the vocabulary, apart from a remark in brackets."""
        found = words(re.sub(r"[(\[].*", "", name))
        return bool(found) and self._words.issuperset(found)


TIME = Vocabulary(
    "time timestamp datetime date ts ds dt t epoch unix unixtime utc day week month quarter year period hour "
    "yyyymmdd created updated zeit uhrzeit zeitstempel datum jahr fecha hora heure data ora tijd 日期 时间 日付 時刻"
)
START = Vocabulary("start starting begin beginning from open von beginn ab début debut inicio desde van")
END = Vocabulary("end ending to until stop close bis ende fin hasta tot")
UTC = Vocabulary("utc gmt")
YEAR = Vocabulary("year yr yy yyyy jahr année año anno jaar 年")
QUARTER = Vocabulary("quarter qtr quartal trimestre")
WEEK = Vocabulary("week wk iso woche semaine semana")
MONTH = Vocabulary("month mo mon mm monat mois mes mese maand 月")
DAY = Vocabulary("day dy dd tag jour día dia giorno dag 日")
HOUR = Vocabulary("hour hr hh he hhmm time ending beginning of stunde uhrzeit heure hora ora uur 时 時")
MINUTE = Vocabulary("minute mn minuto minuut 分")
TOTAL = Vocabulary("total totals grand sum summe gesamt totale totaal 合计 合計")
ROW_NUMBER = Vocabulary("row index idx id no nr record unnamed column")
SERIES_ID = Vocabulary(
    "id series unique item sku product meter sensor device station site store customer client host "
    "instance entity symbol ticker metric name key"
)
OWNER = SERIES_ID.plus("room place location city country region shop branch machine server building article artikel")
"""Names of id columns. The further words count only alone: `room temperature` holds readings."""
CONDITION = Vocabulary(
    "status state mode flag quality event action setpoint weather sky condition conditions weekday dow "
    "dayofweek holiday season shift tariff payment comment note notes remark zustand wetter wochentag schicht"
)
"""Names of columns that describe the rows of one series."""
CONDITION_VALUE = Vocabulary(
    "on off open closed ok good bad warn warning error fault alarm normal high low idle running start stop "
    "actual estimated peak offpeak sun sunny clear cloud clouds cloudy overcast rain rainy snow fog cash card "
    "am pm morning noon afternoon evening night day early late weekday weekend spring summer autumn fall winter "
    "mon tue wed thu fri sat monday tuesday wednesday thursday friday saturday sunday"
)
