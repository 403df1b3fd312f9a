"""Recognition of columns that hold dates or amounts in a format that no parser accepts."""

import re

from fdus.columns.number import group_quantities
from fdus.columns.parse_result import subsample_texts
from fdus.columns.summary import ID_NAME_PATTERN, Summary
from fdus.data.formats import match_pattern
from fdus.data.units import MONEY_PATTERN, has_currency_symbol, is_currency, normalise_number_text

_DIGITS_CAUSE = "digits and separators that cannot be parsed as dates or numbers"
_DATES_CAUSE = "dates in a format that cannot be parsed"
_AMOUNTS_CAUSE = "amounts in a format that cannot be parsed"
_CURRENCIES_CAUSE = "amounts in several currencies"
ADVICE_BY_CAUSE = {
    _DIGITS_CAUSE: " Write dates as in 2024-01-31 15:04:05, and numbers as in 1234.5.",
    _DATES_CAUSE: " Write dates as in 2024-01-31 15:04:05, and time zones as in +05:30.",
    _AMOUNTS_CAUSE: " Write amounts as in -1234.5.",
    _CURRENCIES_CAUSE: " Convert amounts to one currency, or give the currency a column.",
}
_SEPARATED_DIGITS_PATTERN = (
    r"^[\s\pP+]*\d+(([\s\pP+]+|[T\p{Han}\p{Hangul}])\d+)+[\s\pPZ\p{Han}\p{Hangul}]*$"
)
_DAY_REGEX = r"(0?[1-9]|[12]\d|3[01])"
_TIME_REGEX = r"([01]?\d|2[0-3])[:h][0-5]\d([:.,]\d+)*( ?(?i:[ap]m))?"
_WORD_REGEX = r"[\pL\pM]+[.,]?"
# Up to two words such as a weekday and a month, then a day with a time or with a month's name and
# a year, then at most a time zone and a year. Prose has more words.
_DATE_SHAPE_PATTERN = (
    rf"^\s*({_WORD_REGEX} +){{0,2}}("
    rf"(\d+[-/.])*{_DAY_REGEX}([-/.]\d+)*,?( +\pL{{3,}}\.?)?( \d{{4}})?,?[ T]{_TIME_REGEX}|"
    rf"{_DAY_REGEX}\.?[- ](\pL\pL )?[\pL\pM]{{3,}}\.?[- ](\pL{{2,3}} )?(19|20)\d\d"
    rf"(,? ({_WORD_REGEX} ){{0,2}}{_TIME_REGEX})?"
    rf")( ?[\pL/_]*([-+][\d:]+)?\.?)?( \d{{4}})?\s*$"
)
_AMOUNT_SHAPE_PATTERN = re.compile(r"(\D{0,8})(\d(?:[\d.,' ]*\d)?)(\D{0,8})")
_MIN_SHAPE_FRACTION = 0.8  # The other texts may be missing-value tokens or typos.


def find_unparsed_cause(summary: Summary, is_nearly_unique: bool) -> str:
    """Return the key of `ADVICE_BY_CAUSE` that describes the shape of the texts, or "".

    Weaker evidence counts if `is_nearly_unique`, since such a column is excluded in any case.
    """
    if ID_NAME_PATTERN.search(summary.name):
        return ""
    sample = subsample_texts(summary.texts)
    has_date_shape = match_pattern(sample, _DATE_SHAPE_PATTERN).mean() > _MIN_SHAPE_FRACTION
    if has_date_shape and (is_nearly_unique or _has_calendar_fields(" ".join(sample.to_pylist()))):
        return _DATES_CAUSE
    amount_count = sum(_has_amount_shape(text, is_nearly_unique) for text in sample.to_pylist())
    if amount_count > _MIN_SHAPE_FRACTION * len(sample):
        currency_count = sum(map(is_currency, group_quantities(sample)[0]))
        return _CURRENCIES_CAUSE if currency_count > 1 else _AMOUNTS_CAUSE
    is_separated = match_pattern(sample, _SEPARATED_DIGITS_PATTERN).mean() > 0.5
    return _DIGITS_CAUSE if is_nearly_unique and is_separated else ""


def _has_calendar_fields(text: str) -> bool:
    """Return whether `text` has seconds, or the variety of month names and days that dates have."""
    word_count = len(set(re.findall(r"[^\W\d_]{3,}", text)))
    day_count = len(set(re.findall(r"(?<![\d:])[0-3]?\d(?![\d:])", text)))
    has_months_or_year = word_count >= 3 or re.search(r"\d{4}", text)
    has_seconds = re.search(r"\d:\d\d:\d\d", text)
    return bool(has_seconds or (has_months_or_year and word_count <= 20 and day_count >= 20))


def _has_amount_shape(text: str, is_nearly_unique: bool) -> bool:
    """Return whether `text` is one number with short affixes that suggest money."""
    if not (match := _AMOUNT_SHAPE_PATTERN.fullmatch(normalise_number_text(text).strip())):
        return False
    prefix, number, suffix = match.groups()
    words = re.findall(r"[^\W_]+", f"{prefix} {suffix}")
    if has_currency_symbol(text):
        # Not "$5 off", nor recurring plans and bands such as "GOLD $49" and "<$500".
        is_bound = bool(re.search("[<>≤≥]", text))
        return not is_bound and all(
            is_currency(word) or (is_nearly_unique and word.isupper()) for word in words
        )
    has_currency, has_money_format = any(map(is_currency, words)), MONEY_PATTERN.fullmatch(number)
    if has_money_format:  # As in RM11.08 or 179.22 CR. Codes such as E1.60 have a prefix.
        return has_currency or (is_nearly_unique and bool(words) and not prefix.strip("-+( "))
    return is_nearly_unique and has_currency and " " in prefix + suffix
