"""The unit beside a number in text, and whether letters there are a currency or part of a code."""

import re
import unicodedata
from statistics import median
from typing import NamedTuple

# ISO 4217, and the words for yuan, yen and won, which Unicode classes as letters.
_CURRENCY_NAMES = (
    "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BOV BRL BSD "
    "BTN BWP BYN BZD CAD CDF CHE CHF CHW CLF CLP CNY COP COU CRC CUC CUP CVE CZK DJF DKK DOP "
    "DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS "
    "INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD "
    "MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD OMR "
    "PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SLL SOS "
    "SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD USN UYI UYU UYW "
    "UZS VED VES VND VUV WST XAF XAG XAU XBA XBB XBC XBD XCD XCG XDR XOF XPD XPF XPT XSU XUA "
    "YER ZAR ZMW ZWG ZWL "
    "RMB 元 円 원"
)
_CURRENCY_CODES = frozenset(_CURRENCY_NAMES.split())
# Local abbreviations, without a final dot. No rule of form separates "5 kr" from "5 kg".
_LOCAL_CURRENCY_NAMES = (
    "kr Kr Dkr Nkr Skr Fr Ft Kč Kc zł zl kn lei Lei Lekë din TL đ Rp Rs RM Tk Ksh KSh TSh USh "
    "Bs Gs S/ Dh DH Dhs CFA FCFA Euro euro euros "
    "руб р грн лв дин ден тг сом сум บาท ريال تومان د.إ ر.س ج.م"  # noqa: RUF001
)
_CURRENCY_WORDS = _CURRENCY_CODES | frozenset(_LOCAL_CURRENCY_NAMES.split())
# Currency formats put direction marks around right-to-left symbols, and have several dashes.
_PUNCTUATION_TABLE = str.maketrans("−–—\u2019", "---'", "\u200e\u200f\u061c")
_UNIT_REGEX = r"[^-+()\d\s.,'][^-+()\d\s,']{0,5}"
_NUMBER_REGEX = r"[.,]?\d(?:[\d.,' ]*\d)?[.,]?|-"
_PREFIX_PATTERN = re.compile(rf"[-+( ]*({_UNIT_REGEX})([-+( ]*)({_NUMBER_REGEX})[-+) ]*")
_SUFFIX_PATTERN = re.compile(rf"[-+( ]*({_NUMBER_REGEX})([-+) ]*)({_UNIT_REGEX})[-) ]*")
_MAX_AMOUNT_LENGTH = 64  # This bounds the patterns' backtracking.
_GROUPED_REGEX = r"[1-9]\d{0,2}([.,' ]\d{2,3})*[.,' ]\d{3}"
# Two decimals or groups of thousands, without the leading zero of a code.
MONEY_PATTERN = re.compile(rf"(0|[1-9]\d*|{_GROUPED_REGEX})[.,]\d\d|{_GROUPED_REGEX}")
_MIN_MONEY_FRACTION = 0.7  # Prices written from floats lose a trailing zero in one case of ten.
_MIN_DISTINCT_AMOUNTS = 20  # Fewer values work as the levels of a category.
_MAX_CODE_LEVELS = 1000  # With more distinct values, repetition no longer suggests codes.
_MIN_TAIL_RATIO = 3  # Maximum over median. It is about 2 for codes, which are numbered uniformly.


class Quantity(NamedTuple):
    """A text split into its `unit` and its unsigned `number`, which is "-" for an accounting zero.

    `may_be_code` is whether the unit is letters that could belong to a code, as in A 12 or 12B.
    `is_joined_prefix` is whether the unit precedes the number with no space, as in A12 or A-12.
    """

    unit: str
    number: str
    may_be_code: bool
    is_joined_prefix: bool


def normalise_number_text(text: str) -> str:
    """Return `text` in NFKC form, with ASCII dashes and apostrophes and no direction marks."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", text).translate(_PUNCTUATION_TABLE)


def has_currency_symbol(text: str) -> bool:
    return any(unicodedata.category(character) == "Sc" for character in text)


def is_currency(unit: str) -> bool:
    return unit.removesuffix(".") in _CURRENCY_WORDS or has_currency_symbol(unit)


def split_quantity(text: str) -> Quantity | None:
    """Return the parts of `text`, or None unless it is a number with a unit on one side."""
    normalised = normalise_number_text(text).strip()
    if len(normalised) > _MAX_AMOUNT_LENGTH:
        return None
    if match := _PREFIX_PATTERN.fullmatch(normalised):
        unit, separator, number = match.groups()
        is_measure, is_joined_prefix = False, " " not in separator
    elif match := _SUFFIX_PATTERN.fullmatch(normalised):
        (number, separator, unit), is_joined_prefix = match.groups(), False
        is_measure = unit == "%" or (separator.endswith(" ") and unit.isalpha() and number != "-")
    else:
        return None
    may_be_code = not is_measure and not has_currency_symbol(text)
    if may_be_code and not unit[0].isalpha():  # As in <5 or #12.
        return None
    return Quantity(unit, number, may_be_code, is_joined_prefix)


def are_amounts(quantities: list[Quantity], distinct_count: int, row_count: int) -> bool:
    """Return whether `quantities` are amounts and not codes.

    They share a unit, and are a sample of a column's `distinct_count` distinct texts, which
    occur in `row_count` rows.
    """
    if not all(quantity.may_be_code for quantity in quantities):
        return True
    unit = quantities[0].unit
    numbers = [quantity.number for quantity in quantities if quantity.number != "-"]
    money_count = sum(bool(MONEY_PATTERN.fullmatch(number)) for number in numbers)
    has_money_format = money_count > _MIN_MONEY_FRACTION * len(numbers)
    if unit in _CURRENCY_CODES and has_money_format:
        return True
    if len(numbers) < _MIN_DISTINCT_AMOUNTS or any(re.match(r"0\d", n) for n in numbers):
        return False
    if unit in _CURRENCY_CODES and any(not n.isdecimal() and len(n) > 4 for n in numbers):
        return True  # As in 1,200 or 120.5, but not PHP 8.1.
    if len(set(map(len, numbers))) == 1:  # Codes such as E11.65 and AMD 5800 have a fixed width.
        return False
    is_spaced_currency = is_currency(unit) and not any(q.is_joined_prefix for q in quantities)
    integer_parts = [int(re.split(r"\D", f"0{number}")[0]) for number in numbers]
    if has_money_format:
        # Sections, rooms and versions, such as B1.19 or iOS 13.28, are small and have no long tail.
        has_tail = max(integer_parts) > max(100, _MIN_TAIL_RATIO * median(integer_parts))
        is_grouped = is_currency(unit) and any(re.match(_GROUPED_REGEX, n) for n in numbers)
        is_version = unit.lower().rstrip(".") in ("v", "ver", "rev")
        return (is_spaced_currency or is_grouped or has_tail) and not is_version
    # Codes such as TOP 7 and PHP 8.1 repeat or are consecutive.
    is_sparse = max(integer_parts) - min(integer_parts) > 1.2 * distinct_count
    is_seldom_repeated = distinct_count > min(row_count / 2, _MAX_CODE_LEVELS)
    return is_spaced_currency and is_sparse and is_seldom_repeated
