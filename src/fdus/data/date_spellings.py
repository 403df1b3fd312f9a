"""Rewriting the timestamps of logs and locales to a date, a space and a time with colons.

No rule changes the value of a text that `DateFormat` could parse without it. Each pattern means the
same to `re` and to Arrow's RE2.
"""

import re
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from fdus.data.cells import filter_cells, from_numpy, to_numpy

# Abbreviations that several zones share, such as CST, IST and BST, are omitted.
_ZONE_NAMES_BY_OFFSET = {
    "-08": "pst",
    "-07": "pdt|mst",
    "-06": "mdt",
    "-05": "est",
    "-04": "edt",
    "+00": "wet",
    "+01": "cet|west",
    "+02": "cest|eet",
    "+03": "eest|msk",
    "+08": "hkt|sgt|awst",
    "+09": "jst|kst",
    "+10": "aest",
    "+11": "aedt",
    "+12": "nzst",
    "+13": "nzdt",
}
_DATE = r"\d{1,4}[-/.](?:\d\d?|[a-z]{3})[-/.]\d{1,4}"
_LONG_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
_MINUTES = r":\d\d(?:\.\d+)?(?: ?[ap]m)?"
_YEAR_ABBREVIATION = "[\u0433r]"  # In Russian and Polish.
_RULES = (
    ("[ \u00a0\u202f]{2,}|[\u00a0\u202f]", " "),
    (r"^\[(.*)\]$", r"\1"),
    # ctime, `date` and Git put the year after the time: Wed Jan 31 15:04:05 UTC 2024.
    (
        r"^(?:[a-z]{3} )?([a-z]{3} \d\d?|\d\d? [a-z]{3}) "
        r"(\d\d?:[\d:.]+(?: [ap]m)?(?: [a-z]{3,4}| [-+][\d:]{2,5})?) (\d{4})",
        r"\1 \3 \2",
    ),
    # Chinese, Japanese and Korean: the weekday, the date, the time, and the half of the day.
    (" ?(?:[(\uff08][月火水木金土日월화수목금토일][)\uff09]|星期.|[周週].|.曜日|.요일) ?", " "),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일号號] ?", r"\1-\2-\3 "),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월]$", r"\1-\2-1"),
    (r"([時时시点點]) ?(\d[分분])", r"\1 0\2"),
    (r"([分분]) ?(\d[秒초])", r"\1 0\2"),
    (r"(\d)[時时시点點] ?(\d\d)[分분] ?(\d\d)[秒초]", r"\1:\2:\3"),
    (r"(\d)[時时시点點] ?(\d\d)[分분]", r"\1:\2"),
    (r"(?:上午|午前|오전) ?(\d[\d:]+)", r"\1 am"),
    (r"(?:下午|午後|오후) ?(\d[\d:]+)", r"\1 pm"),
    (r"(\d ?[ap])\. ?m\.", r"\1m"),
    # The date: 2024. 01. 31., EXIF's 2024:01:31, SAS's 31JAN2024, and 20240131T150405.
    (rf"^(\d{{1,4}}\. ?\d\d?\. ?\d{{1,4}})(?: ?{_YEAR_ABBREVIATION})?\.(,? |$)", r"\1\2"),
    (r"^(\d{4}):(\d\d):(\d\d) ", r"\1-\2-\3 "),
    (r"^(\d\d)([a-z]{3})(\d{4}|\d\d)([: ]|$)", r"\1-\2-\3\4"),
    (r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)[-t ](\d\d:\d\d:)", r"\1-\2-\3 \4"),
    # The separators before and in the time: 31/Jan/2024:15:04:05, 2024-01-31-15.04.05 and ,123.
    (r"(\d) (?:-|at|um|à|klo|kl\.) (\d\d?[:.]\d\d)", r"\1 \2"),
    (rf"^({_DATE})[-_:@](\d\d:\d\d:\d\d)", r"\1 \2"),
    (rf"^(?:({_LONG_DATE})[-_t]|({_DATE}),? )(\d\d?)[-._](\d\d)[-._](\d\d)", r"\1\2 \3:\4:\5"),
    (rf"^({_LONG_DATE}),? (\d\d?)\.(\d\d)$", r"\1 \2:\3"),
    (r"( \d\d?:\d\d:\d\d|t\d\d:\d\d:\d\d)(?:,(\d)|:(\d{3}))", r"\1.\2\3"),
    # The zone: GMT+1, an offset followed by a name as in JavaScript, Java and Go, and a name alone.
    (r"(?:gmt|utc)\+(\d(?::\d\d)?)$", r"+0\1"),
    (r"(?:gmt|utc)-(\d(?::\d\d)?)$", r"-0\1"),
    (r"(?:gmt|utc)([-+]\d\d)", r"\1"),
    (rf"({_MINUTES} ?(?:z|[-+]\d\d:?\d\d))(?:\[[\w/]+\]| \([^()]+\)| [a-z]{{3,4}})$", r"\1"),
    *(
        (rf"({_MINUTES}) (?:{names})$", rf"\1{offset}")
        for offset, names in _ZONE_NAMES_BY_OFFSET.items()
    ),
)
_ANY_RULE_REGEX = "(?i)" + "|".join(pattern for pattern, _ in _RULES)
# The most common spellings, which no rule changes. Testing for them first is faster.
_COMMON_PATTERN = re.compile(
    r"\d+(?:[-/.]\d+){0,2}(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: [AP]M)?(?:Z|[-+][\d:]+)?)?"
    r"|(?:[A-Za-z]+,? )?\d+[- ][A-Za-z]+[- ]\d+|[A-Za-z]+ \d+,? \d+"
)
_MAX_TIMESTAMP_LENGTH = 100


@cache
def _compile_rules() -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern, re.ASCII | re.IGNORECASE), result) for pattern, result in _RULES]


def rewrite_date_text(text: str) -> str:
    """Return `text` in the common spelling if it is a timestamp. Other text may be changed too."""
    if _COMMON_PATTERN.fullmatch(text) or len(text := text.strip()) > _MAX_TIMESTAMP_LENGTH:
        return text
    for pattern, replacement in _compile_rules():
        if pattern.search(text):
            text = pattern.sub(replacement, text)
    return text


def rewrite_date_texts(texts: pa.Array) -> pa.Array:
    """Return `rewrite_date_text` of each of `texts`, up to surrounding whitespace."""
    texts = pc.utf8_trim_whitespace(texts)
    needs_rewrite = to_numpy(pc.match_substring_regex(texts, _ANY_RULE_REGEX), False)
    if not needs_rewrite.any():
        return texts
    needs_rewrite = needs_rewrite & (to_numpy(pc.utf8_length(texts), 0) <= _MAX_TIMESTAMP_LENGTH)
    rewritten = filter_cells(texts, needs_rewrite)
    for pattern, replacement in _RULES:
        if pc.any(pc.match_substring_regex(rewritten, f"(?i){pattern}")).as_py():
            rewritten = pc.replace_substring_regex(rewritten, f"(?i){pattern}", replacement)
    return pc.replace_with_mask(texts, from_numpy(needs_rewrite), rewritten)
