"""What a column's cells mean, however they were typed: a category, a number, or no value."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

# Compared in lower case, without spaces or punctuation. "None" and "normal" are diagnoses.
_MISSING = {
    "na", "nan", "null", "unk", "unknown", "missing", "pending", "tbd", "unlabeled", "unlabelled",
    "notavailable", "notapplicable", "notevaluated", "notreported", "notspecified", "notrecorded", "notprovided",
    "notcollected", "notknown", "notdone", "notassessed", "notdetermined", "notallowedtocollect", "unavailable",
    "unspecified", "nodata", "nolabel", "discrepancy", "nask", "asku", "navu",
}  # fmt: skip
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#n[/.]?[a-z]|#+|err:\d+")
_STATA_OR_SAS = re.compile(r"\.[a-z]")
_ONLY_MARKS = re.compile(r"['\-–—_.?*/\\\[\]()]+")
_MINUS = ("-", "–", "−", "(-)")
_DOUBTFUL = {"nd", "n.d", "n/d", "blank", "empty", *_MINUS}
_REDCAP = {"ni", "inv", "nav", "msk", "np", "qs", "qi", "trc", "unc", "der", "pinf", "ninf", "oth"}
"""Its codes for a missing value that are words too. Beside other words, ``INV`` is an invasive carcinoma."""
_CODE = re.compile(r"-1|-9+[5-8]?|9|9+[5-9]|-?(8{2,}|7{2,})")
_AMOUNT = re.compile(
    r"(?P<bound>[<>≤≥~]?=?)\s*(?P<digits>[-−+]?(?:\d(?:[\d.,'’\s]*[\d.,])?|[.,]\d+)(?:e[-+]?\d{1,2})?)"
    r"\s*(?P<plus>\+?)\s*(?P<unit>%|[^\W\d][^\d]*)?",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_MAYBE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_MOSTLY = 0.8


def plain(header: str) -> str:
    """A header as it is compared."""
    return "".join(filter(str.isalnum, header.casefold())) or header


def words_in(text: str) -> list[str]:
    """In lower case, however they are joined: ``TestA`` and ``test_a`` both give test and a."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", text)]


@lru_cache(maxsize=2**16)
def class_key(label: str) -> str:
    """Labels with the same key are one class: case, spacing, a full stop and a number's ``.0`` do not count."""
    key = "".join(unicodedata.normalize("NFKC", label).split()).casefold()
    if key.endswith(".") and key[-2:-1].isalpha():
        key = key[:-1]
    whole, _, fraction = key.replace(",", ".").partition(".")
    is_whole = whole.lstrip("-").isdigit() and set(fraction) == {"0"}
    return whole if is_whole and not (_MAYBE_GROUPED.fullmatch(key) and "," in key) else key


def commonest_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Each text's commonest spelling among those that have its key."""
    alike: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in Counter(texts).items():
        alike[class_key(text)][text] = count
    chosen: dict[str, str] = {}
    for key, counts in alike.items():
        commonest = max(sorted(counts), key=counts.__getitem__)
        is_number = key.lstrip("-").isdigit() and " " not in commonest and not _MAYBE_GROUPED.fullmatch(commonest)
        chosen |= dict.fromkeys(counts, key if is_number else commonest)
    return chosen


@lru_cache(maxsize=2**16)
def says_missing(text: str) -> bool:
    """Whether a cell says in so many words that it has no value."""
    key = class_key(text)
    if key in _MINUS:
        return False
    is_mark = any(pattern.fullmatch(key) for pattern in (_SPREADSHEET_ERROR, _ONLY_MARKS, _STATA_OR_SAS))
    word = re.sub(r"[\[\]()<>#'/._\-]", "", key)
    return not key or is_mark or word in _MISSING or text == "NaT"  # As pandas spells it. NAT is normal tissue.


def missing_values(column: Iterable[str]) -> set[str]:
    """The cells of a clinical column that have no value. A ``-`` is a result among results, such as ``2+``."""
    given = set(column)
    dashes = set() if _are_scores(given) else given.intersection(_MINUS)
    return dashes | set(filter(says_missing, given))


def possible_codes(column: Iterable[str]) -> set[str]:
    """The labels that may be codes for a missing value: ``ND``, or a number such as 99 far from the others."""
    given = {text for text in column if not says_missing(text)}
    words = {text for text in given if class_key(text) in _DOUBTFUL and not (text in _MINUS and _are_scores(given))}
    redcap = {text for text in given if class_key(text) in _REDCAP}
    codes = {text for text in given if _CODE.fullmatch(class_key(text))}
    classes = [class_key(text) for text in given - words - redcap - codes]
    numbers = [int(key) for key in classes if re.fullmatch(r"-?\d{1,9}", key)]
    if not classes:
        return words
    if classes == ["1"]:
        numbers.append(0)  # -1 beside 1 is the usual way to write two classes.
    far = {text for text in codes if _lies_apart(int(class_key(text)), numbers or [1])}
    return words | far | (redcap if len(numbers) >= len(classes) else set())


def _are_scores(column: Collection[str]) -> bool:
    others = [class_key(text) for text in column if text not in _MINUS and not says_missing(text)]
    signed = [key for key in others if "+" in key or key.startswith("pos")]
    return bool(signed) and len(signed) >= len(others) / 2


def _lies_apart(code: int, classes: Collection[int]) -> bool:
    return code < min(classes) - 1 if code < 0 else code > 2 * max(classes)


@dataclass(frozen=True)
class Numbers:
    """How one column writes its numbers."""

    unit: str = ""
    """What may follow a number."""
    decimal_mark: str = "."
    """It decides what 1,200 and 1.200 are. It is empty where the column leaves both in doubt."""

    @classmethod
    def of(cls, column: Iterable[str]) -> "Numbers | None":
        """``None`` for a column of categories, such as the stages 1a and 2b, or the groups <=65 and >65."""
        given = [text for text in column if text]
        amounts = [found for found in map(_AMOUNT.fullmatch, given) if found]
        digits = {found["digits"] for found in amounts}
        units = Counter(class_key(found["unit"] or "") for found in amounts)
        bounded = sum(bool(found["bound"] or found["plus"]) for found in amounts)
        are_groups = len(digits) < 10 and (len(units.keys() - {""}) > 1 or bounded > len(amounts) / 5)
        if len(amounts) < _MOSTLY * len(given) or are_groups:
            return None
        unit = max(units, key=lambda unit: (bool(unit), units[unit]), default="")
        return cls(unit, _decimal_mark(digits))

    def read(self, text: str) -> float | None:
        """A bound, such as 90+ or <5, stands for itself. ``None`` if the text is not clearly a number in our unit."""
        found = _AMOUNT.fullmatch(text)
        if not found or class_key(found["unit"] or "") not in ("", self.unit):
            return None
        digits = found["digits"].replace("−", "-")
        if doubtful := _MAYBE_GROUPED.fullmatch(digits):
            if doubtful[1] != self.decimal_mark:
                return None
        elif grouped := _GROUPED.fullmatch(digits):
            digits = digits.replace(grouped[1], "")
        try:
            return float(digits.replace(",", "."))
        except ValueError:
            return None

    def are_in_doubt(self, text: str) -> bool:
        """Whether it is a number such as 1,200 that may have thousands or decimals."""
        found = _AMOUNT.fullmatch(text)
        return bool(found and _MAYBE_GROUPED.fullmatch(found["digits"]) and self.read(text) is None)

    def codes_among(self, column: Iterable[str]) -> set[str]:
        """The measurements that look like codes for a missing value, as 998 does among sizes of about 20."""
        numbers = {text: number for text in set(column) if (number := self.read(text)) is not None}
        codes = {text for text in numbers if _CODE.fullmatch(class_key(text)) and class_key(text) != "9"}
        usual = [number for text, number in numbers.items() if text not in codes] or [0]
        low, high = min(usual), max(usual)
        floor = low - max(high - low, 1) if low <= 0 and high - low < 5 else min(2 * low - high, 0) * (low < 0)
        return {text for text in codes if not floor <= numbers[text] <= 2 * high - low}


def _decimal_mark(digits: Collection[str]) -> str:
    clear = [text for text in digits if not _GROUPED.fullmatch(text)]
    if any("," in text for text in clear):
        return ","
    beside_hundreds = any(re.fullmatch(r"\d{3}", text) for text in clear)  # As 1.200 is beside 450.
    return "" if beside_hundreds and not any("." in text for text in clear) else "."
