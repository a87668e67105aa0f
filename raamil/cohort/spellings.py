"""What a cohort's labels, sites and ids mean, however they were typed."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Reading
from raamil.errors import listed
from raamil.tables.categories import class_key

# Compared in lower case, without spaces or punctuation. "None" and "normal" are diagnoses.
_MISSING = {
    "na", "nan", "null", "nd", "unk", "unknown", "missing", "pending", "tbd", "unlabeled", "unlabelled",
    "notavailable", "notapplicable", "notevaluated", "notreported", "notspecified", "notrecorded", "notprovided",
    "notcollected", "notknown", "notdone", "notassessed", "notdetermined", "notallowedtocollect", "unavailable",
    "unspecified", "nodata", "nolabel", "discrepancy", "blank", "empty", "nask", "asku", "navu",
}  # fmt: skip
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#n[/.]?[a-z]|#+|err:\d+")
_STATA_OR_SAS = re.compile(r"\.[a-z]")
_REDCAP = {"ni", "inv", "nav", "msk", "np", "qs", "qi", "trc", "unc", "der", "pinf", "ninf", "oth"}
"""Its other codes. They count only beside numbers, since ``INV`` may also stand for an invasive carcinoma."""
_NUMBER_CODE = re.compile(r"-\d+|9+[5-8]?|8{2,}|7{2,}|6{2,}")
_NO_CHARACTERS = re.compile(r"['\-–—_.?*/\\\[\]()]+")


def means_missing(text: str, neighbours: Collection[str] = ()) -> bool:
    """Whether a cell stands for no value. A ``-`` is a result where its column also has ``+``."""
    key = class_key(text)
    if key in ("-", "–") and any(other.startswith("+") for other in neighbours):
        return False
    word = re.sub(r"[\[\]()<>#'/._\-]", "", key)
    is_missing_time = text == "NaT"  # As pandas spells it. NAT is normal adjacent tissue.
    is_code = any(pattern.fullmatch(key) for pattern in (_SPREADSHEET_ERROR, _NO_CHARACTERS, _STATA_OR_SAS))
    return is_missing_time or word in _MISSING or is_code


def missing_labels(labels: Iterable[str], keep: Iterable[str] = ()) -> set[str]:
    """Which of a column's labels stand for no diagnosis, but for those to ``keep``.

    Among labels that includes a code such as 99 or -1, where it lies apart from the classes' own numbers.
    """
    distinct = set(labels) - {""}
    missing = {label for label in distinct if means_missing(label, distinct)}
    keys = {label: class_key(label) for label in distinct - missing}
    codes = {key for key in keys.values() if key in _REDCAP or _NUMBER_CODE.fullmatch(key)}
    classes = set(keys.values()) - codes
    numbers = [int(key) for key in classes if key.isdecimal() and len(key) < 10]

    def lies_apart(code: str) -> bool:
        if code in _REDCAP:
            return len(numbers) == len(classes) > 0
        if len(code.lstrip("-")) == 1 and len(classes) < 2:  # As -1 beside 1.
            return False
        return bool(classes) and (code.startswith("-") or float(code) > 2 * max(numbers, default=0))

    missing |= {label for label, key in keys.items() if key in codes and lies_apart(key)}
    kept = {class_key(label) for label in keep}
    return {label for label in missing if class_key(label) not in kept}


def commonest_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Each text's commonest spelling among those that differ from it only in case or spacing."""
    alike: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in Counter(texts).items():
        alike[class_key(text)][text] = count
    chosen: dict[str, str] = {}
    for key, counts in alike.items():
        commonest = max(sorted(counts), key=counts.__getitem__)
        is_number = key.lstrip("-").isdigit() and " " not in commonest
        chosen |= dict.fromkeys(counts, key if is_number else commonest)
    return chosen


def tidied(cohort: Cohort, reading: Reading, *, need_labels: bool) -> Cohort:
    """Sort the patients, and give each class and site one spelling."""
    where = reading.labels or reading.data
    cohort = _without_missing_labels(cohort, where, reading.keep_labels or (), need_labels)
    labels = commonest_spellings(patient.label for patient in cohort.patients)
    sites = commonest_spellings(patient.site for patient in cohort.patients)
    patients = []
    for patient in sorted(cohort.patients, key=lambda patient: patient.id):
        label, site = labels[patient.label], sites[patient.site]
        unchanged = (label, site) == (patient.label, patient.site)
        patients.append(patient if unchanged else replace(patient, label=label, site=site))
    cohort = cohort.noting(*_merged(labels, "label", where), *_merged(sites, "site", where))
    return replace(cohort, patients=tuple(patients))


def _merged(chosen: dict[str, str], column: str, where: Path) -> list[Finding]:
    spellings = defaultdict(list)
    for text, name in sorted(chosen.items()):
        spellings[name].append(f'"{text}"')
    return [
        Finding("spellings", f'{where}: {listed(texts)} differ only in case or spacing, and are one {column}, "{name}"')
        for name, texts in spellings.items()
        if len(texts) > 1
    ][:20]


def _without_missing_labels(cohort: Cohort, where: Path, keep: Iterable[str], need_labels: bool) -> Cohort:
    """Patients with no diagnosis are left out of a study, and unlabelled in a prediction."""
    markers = missing_labels(cohort.classes, keep)
    if not markers:
        return cohort
    if not need_labels:
        patients = tuple(replace(p, label="") if p.label in markers else p for p in cohort.patients)
        return replace(cohort, patients=patients)
    undiagnosed = tuple(patient for patient in cohort.patients if patient.label in markers)
    kept = tuple(patient for patient in cohort.patients if patient.label not in markers)
    quoted = listed(f'"{marker}"' for marker in sorted(markers))
    note = Finding(
        "no diagnosis",
        f"{where}: a label of {quoted} means no diagnosis, so {len(undiagnosed)} patients are left out",
        "If it is a class, name it with --keep-labels.",
        [patient.id for patient in undiagnosed],
    )
    cohort = replace(cohort, patients=kept, undiagnosed=undiagnosed)
    return cohort.noting(note) if kept else cohort.noting(faults=[note])
