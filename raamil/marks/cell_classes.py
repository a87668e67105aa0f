"""Which classes of marked cells are abnormal. What nothing states is asked about."""

import re
from collections import Counter
from collections.abc import Sequence

from raamil.cohort.findings import quoted
from raamil.cohort.manifest import Cohort
from raamil.errors import InputError
from raamil.marks.annotation_files import UNCLASSIFIED, Annotation
from raamil.tables.values import class_key, possible_codes, says_missing

_CONVENTIONS = {"normal": True, "negative": True, "abnormal": False, "positive": False, "tumor": False}
"""Whether it is normal, for the review page's answers and QuPath's stock classes."""
_DOUBTFUL = re.compile(
    r"art[ei]fa[ck]t|debris|blur|sure|uncertain|doubt|maybe|\?|ignore|exclude|^no[nt]\b|healthy|benign|nilm|"
    r"\bnormal|negative|^(stroma|immune cells|necrosis|other|roi|region|frame)$",
    re.IGNORECASE,
)
"""Such a class is abnormal only if a flag makes it so."""
_LEAVE_OUT = "To leave a class out, end its name with *."


def normal_classes(
    marks: Sequence[Annotation], cohort: Cohort, normal: Sequence[str], abnormal: Sequence[str], positive: Sequence[str]
) -> dict[str, bool]:
    """Whether each class is normal, by its key."""
    names = {class_key(mark.label): mark.label for mark in marks}
    flagged = {class_key(name): name in normal for name in (*normal, *abnormal)}
    stated = _CONVENTIONS | _diagnoses(marks, cohort, flagged, positive) | flagged
    _refuse_missing_values([mark for mark in marks if class_key(mark.label) not in stated])
    unclassified = {class_key(UNCLASSIFIED): False}
    unexplained = [key for key in names if key not in stated | unclassified]
    if bool(normal) != bool(abnormal):
        return dict.fromkeys(unexplained, bool(abnormal)) | unclassified | stated
    plausible = {key for key in unexplained if not _DOUBTFUL.search(names[key])}
    stated |= dict.fromkeys(plausible & {class_key(mark.label) for mark in marks if mark.from_page}, False)
    unexplained = [key for key in unexplained if key not in stated]
    has_abnormal = any(stated.get(key) is False for key in names)
    if unexplained and (has_abnormal or len(unexplained) > 1 or unexplained[0] not in plausible):
        first = next(mark for mark in marks if class_key(mark.label) in unexplained)
        raise InputError(
            f"{first.where}: nothing says whether cells of these classes are abnormal: "
            f"{quoted([names[key] for key in unexplained])}. Name the abnormal classes with --abnormal-cells, or "
            f"the normal ones with --normal-cells. {_LEAVE_OUT}"
        )
    _refuse_ordinary_cells([mark for mark in marks if class_key(mark.label) not in stated], cohort)
    return dict.fromkeys(unexplained, False) | unclassified | stated


def check_named_classes(found: Sequence[Annotation], normal: Sequence[str], abnormal: Sequence[str]) -> None:
    names = {class_key(each.label): each.label for each in found}
    if both := [name for name in abnormal if class_key(name) in map(class_key, normal)]:
        raise InputError(f"--normal-cells and --abnormal-cells both name {quoted(both)}. Give it to one of them.")
    for flag, named in {"--normal-cells": normal, "--abnormal-cells": abnormal}.items():
        if absent := [name for name in named if class_key(name) not in {"normal", "abnormal", *names}]:
            raise InputError(
                f"{flag}: no cell in --annotations has the class {quoted(absent)}. The classes there are "
                f"{quoted(names.values())}. Put quotes around a name that has spaces."
            )


def _diagnoses(
    marks: Sequence[Annotation], cohort: Cohort, flagged: dict[str, bool], positive: Sequence[str]
) -> dict[str, bool]:
    """While no diagnosis is known to be the healthy one, a cell of one in a patient of another may be either kind."""
    if positive:
        return {class_key(name): name not in positive for name in cohort.classes}
    known = _CONVENTIONS | flagged
    keys = {class_key(name) for name in cohort.classes if not _DOUBTFUL.search(name)} - known.keys()
    if not any(known.get(class_key(name)) for name in cohort.classes):
        diagnoses = {patient.id: class_key(patient.label) for patient in cohort.patients}
        unaided = [mark for mark in marks if not mark.from_page]
        keys -= {class_key(mark.label) for mark in unaided if class_key(mark.label) != diagnoses[mark.patient]}
    return dict.fromkeys(keys, False)


def _refuse_missing_values(marks: Sequence[Annotation]) -> None:
    labels = {mark.label for mark in marks}
    missing = set(filter(says_missing, labels)) | possible_codes(labels)
    if first := next((mark for mark in marks if mark.label in missing), None):
        raise InputError(
            f'{first.where}: the class "{first.label}" looks like a code for a missing value. Write the cell\'s class '
            f"in words. {_LEAVE_OUT}"
        )


def _refuse_ordinary_cells(presumed: Sequence[Annotation], cohort: Cohort) -> None:
    """Cells that are only presumed abnormal must not be common under every diagnosis."""
    diagnoses = {patient.id: patient.label for patient in cohort.patients}
    counts = Counter(diagnoses[mark.patient] for mark in presumed if not mark.suggested)
    if counts and all(counts[name] > max(max(counts.values()) / 10, 1) for name in cohort.classes):
        names = quoted({mark.label for mark in presumed})
        raise InputError(
            f"{presumed[0].where}: cells of the class {names} are marked in patients of every diagnosis. If they are "
            "normal, name the class with --normal-cells, and mark some abnormal ones. If not, with --abnormal-cells."
        )
