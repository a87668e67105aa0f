"""What a cohort's labels, sites and ids mean, however they were typed."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, class_key
from raamil.errors import listed

# Compared in lower case, without spaces or punctuation. "None" and "normal" are diagnoses.
_MISSING = {
    "na", "nan", "null", "nd", "unk", "unknown", "missing", "pending", "tbd", "unlabeled", "unlabelled",
    "notavailable", "notapplicable", "notevaluated", "notreported", "notspecified", "notrecorded", "notprovided",
    "notcollected", "notknown", "notdone", "notassessed", "notdetermined", "notallowedtocollect", "unavailable",
    "unspecified", "nodata", "nolabel", "discrepancy", "blank", "empty",
}  # fmt: skip
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#n[/.]?[a-z]|#+|err:\d+")
_NO_CHARACTERS = re.compile(r"['\-–—_.?*/\\\[\]()]+")


def means_missing(text: str, neighbours: Collection[str] = ()) -> bool:
    """Whether a cell stands for no value. A ``-`` is a result where its column also has ``+``."""
    key = class_key(text)
    if key in ("-", "–") and any(other.startswith("+") for other in neighbours):
        return False
    word = re.sub(r"[\[\]()<>#'/._\-]", "", key)
    is_missing_time = text == "NaT"  # As pandas spells it. NAT is normal adjacent tissue.
    return (
        is_missing_time or word in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(key) or _NO_CHARACTERS.fullmatch(key))
    )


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


def tidied(cohort: Cohort, where: Path, *, need_labels: bool) -> Cohort:
    """Sort the patients, and give each class and site one spelling."""
    cohort = _without_missing_labels(cohort, where, need_labels)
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


def _without_missing_labels(cohort: Cohort, where: Path, need_labels: bool) -> Cohort:
    """Patients with no diagnosis are left out of a study, and unlabelled in a prediction."""
    classes = cohort.classes
    markers = {label for label in classes if means_missing(label, classes)}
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
        "If it is a class, give it another name.",
        [patient.id for patient in undiagnosed],
    )
    cohort = replace(cohort, patients=kept, undiagnosed=undiagnosed)
    return cohort.noting(note) if kept else cohort.noting(faults=[note])
