"""The names by which two ids show themselves to be one person's: a donor's column, a barcode, a slide's ending."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from raamil.cohort.findings import Finding
from raamil.cohort.patients import FOLDS, JOINER, Cohort, Patient
from raamil.cohort.spellings import means_missing
from raamil.cohort.words import words_in
from raamil.errors import listed
from raamil.tables.categories import class_key

_BARCODE = re.compile(r"(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}|C3[LN]-\d{5}|GTEX-[A-Z0-9]{4,5})", re.IGNORECASE)
"""A person, as TCGA, CPTAC and GTEx name one."""
_PARTS = "slide|block|section|scan|level|node|core|dx|sample|biopsy|smear|visit|image|img|field|cell|tile|patch|roi"
_NAMED_PART = rf"(?i)^(.+?)[-_ .]*(?:{_PARTS})[-_ ]?(?:\d+|[a-z]\d?)(?![a-z])"
_ENDINGS = (
    r"^(.*\d)[-_ .][A-Za-z]{0,2}\d{0,2}(?:\.|$)",
    r"^(.*\d)[A-Za-z]{1,2}\d?(?:\.|$)",
    r"^(.*\d)[-_ .][A-Za-z]{3,}$",
)
"""Ids such as P7-A, P7b and P7_left, with the person as the first group. Other things are named like that too."""
_PERSON = re.compile(
    r"(?:original|orig|source|src|anon|study|bcr|tcga)?"
    r"(?:patient|pat|pt|person|subject|subj|donor|participant|individual|case|animal|mouse|mrn|pid)"
    r"(?:submitter)?(?:id|uid|uuid|no|nr|num|number|code|barcode|name|key|ref|identifier|pseudonym)?"
)
_MOST_SLIDES = 8

_Groups = dict[str, list[Patient]]


def most_sharing(patients: Sequence[Patient]) -> float:
    """What more patients share than a fold holds is the laboratory's, and no person's."""
    return max(_MOST_SLIDES, len(patients) / FOLDS)


def with_aliases(cohort: Cohort) -> tuple[Cohort, list[list[str]]]:
    """The cohort with each patient's ``aliases``, and the ids that share one."""
    patients = [patient for patient in cohort.patients if patient.paths]
    signs = dict(_by_column(patients))
    if not signs:  # A column of people settles who is who. Only without one are the ids guessed at.
        signs = dict(_by_ending(patients)) | {"their spelling": _grouped(patients, lambda p: [p.id])}
    signs[_advice(_BARCODE.pattern, "a barcode")] = _grouped(patients, _barcodes)
    aliases, links = defaultdict(set), []
    for sign, groups in signs.items():
        for alias, group in groups.items():
            for patient in group:
                aliases[patient.id].add(alias)
        if shared := [[patient.id for patient in group] for group in groups.values() if len(group) > 1]:
            links += shared
            pairs = listed((" and ".join(names[:3]) for names in shared), 3)
            cause = f"Some patients may be one person ({pairs}), and are kept on one side and in one fold, by {sign}"
            cohort = cohort.noting(Finding("one person", cause))
    named = [replace(p, aliases=tuple(sorted(aliases[p.id] - {class_key(p.id)}))) for p in cohort.patients]
    return replace(cohort, patients=tuple(named)), links


def _advice(pattern: str, sign: str) -> str:
    return f"{sign}. To make one patient of each person, give --id-pattern '{pattern}'"


def _grouped(patients: Sequence[Patient], names: Callable[[Patient], Iterable[str]]) -> _Groups:
    groups = defaultdict(list)
    for patient in patients:
        for name in dict.fromkeys(map(class_key, names(patient))):
            groups[name].append(patient)
    return dict(groups)


def _barcodes(patient: Patient) -> list[str]:
    return _BARCODE.findall(" ".join([patient.id, *patient.columns.values(), *(path.name for path in patient.paths)]))


def _by_column(patients: Sequence[Patient]) -> Iterator[tuple[str, _Groups]]:
    for header in dict.fromkeys(header for patient in patients for header in patient.columns):
        if _PERSON.fullmatch("".join(words_in(header))):

            def values(patient: Patient, header: str = header) -> list[str]:
                cell = patient.columns.get(header, "")
                return [text for text in cell.split(JOINER) if text and not means_missing(text)]

            groups = _grouped(patients, values)
            if len(groups) > 2:  # A column "case" or "patient" of two values tells cases from controls.
                yield f'the column "{header}"', groups


def _by_ending(patients: Sequence[Patient]) -> Iterator[tuple[str, _Groups]]:
    for pattern in (_NAMED_PART, *_ENDINGS):

        def stem(patient: Patient, pattern: str = pattern) -> list[str]:
            match = None if _BARCODE.match(patient.id) else re.search(pattern, patient.id[:200])
            return [match[1]] if match else []

        groups = _grouped(patients, stem)
        for patient in patients:  # As P7 is beside P7b.
            if class_key(patient.id) in groups:
                groups[class_key(patient.id)].append(patient)
        if _like_people(groups, most_sharing(patients), named=pattern == _NAMED_PART):
            yield _advice(pattern, "ids that look like one person's slides"), groups


def _like_people(groups: _Groups, most: float, *, named: bool) -> bool:
    """A person has few slides and mostly one diagnosis, unlike a year, a class or a batch at the front of an id."""
    shared = [group for group in groups.values() if len(group) > 1]
    if not shared or max(map(len, shared)) > most:
        return False
    usual = statistics.median(map(len, shared))
    one_label = sum(len({patient.label for patient in group}) == 1 for group in shared) >= 0.8 * len(shared)
    return usual <= 3 or (len(groups) > FOLDS and (named or (one_label and usual <= _MOST_SLIDES)))
