"""Slides of a patient's normal tissue, which must not take the diagnosis of their tumour."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Patient

_SAMPLE_TYPE = re.compile(r"(?:TCGA-\w\w-\w{4}|TARGET-\d\d-\w{6})-([01])\d(?!\d)", re.IGNORECASE)
"""In a sample's barcode, the types 01 to 09 are tumours, and 10 to 19 normal tissue."""


def without_normal_tissue(cohort: Cohort) -> Cohort:
    """Where normal tissue is a class of its own, it stays."""
    normal = {patient.id: [path for path in patient.paths if _is_normal(path)] for patient in cohort.patients}
    if not any(normal.values()):
        return cohort
    with_tumour = {p.id for p in cohort.patients if any(_is_normal(path) is False for path in p.paths)}
    sizes = Counter(patient.label for patient in cohort.patients)
    tumours = Counter(patient.label for patient in cohort.patients if patient.id in with_tumour)

    def checked(patient: Patient) -> Patient:
        in_a_tumour_class = patient.label and tumours[patient.label] > sizes[patient.label] / 2
        if patient.id in with_tumour or not (normal[patient.id] and in_a_tumour_class):
            return patient
        cause = f'Patient "{patient.id}" is labelled {patient.label}, and by their barcodes has only normal tissue'
        fix = "Add a slide of their tumour, or remove the patient."
        problem = Finding("only normal tissue", cause, fix, paths=normal[patient.id])
        return replace(patient, problems=(*patient.problems, problem))

    cohort = replace(cohort, patients=tuple(map(checked, cohort.patients)))
    aside = sorted(path for name in with_tumour for path in normal[name] if path not in cohort.listed_files)
    cause = "Left out, since their barcodes say that they show normal tissue, and not the patient's tumour"
    fix = "To keep one, name it in a path column of the table."
    return cohort.without(aside).noting(Finding("normal tissue", cause, fix, paths=aside)) if aside else cohort


def _is_normal(path: Path) -> bool | None:
    """None where neither the file nor a folder above it has a sample's barcode."""
    types = _SAMPLE_TYPE.findall(str(path))
    return types[-1] == "1" if types else None
