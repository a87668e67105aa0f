"""Labels that are read from the table's columns, as a time with its status or a measured value is."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Manifest, Why
from raamil.cohort.patients import SEVERAL, Reading, column_values
from raamil.errors import InputError, listed
from raamil.tables.values import Numbers, class_key


def with_outcomes(manifest: Manifest, reading: Reading, *, need_labels: bool) -> Manifest:
    """A patient with a blank cell is left out of a study, and unlabelled in a prediction."""
    outcome = reading.outcome
    if not reading.manifest:  # The table's reader took the first of the columns for the label.
        manifest = manifest.filled(lambda row: replace(row, columns={**row.columns, outcome.read_from[0]: row.label}))
    where = manifest.table or reading.data
    manifest = replace(manifest, outcome=outcome, labels_by=f'the column "{outcome.read_from[0]}" of {where.name}')
    manifest = manifest.filled(lambda row: replace(row, label=""))
    if not manifest.bags:
        nobody = Finding(Kind.UNUSABLE, f"{where} gives no patient a file", "Fill in its rows.")
        return manifest.noting(errors=[] if manifest.errors else [nobody])
    try:
        cells = list(_cells(manifest, reading))
        labels = outcome.labels_from(cells)
        if not manifest.literal:
            _ask_about_codes(cells[0].values(), reading)
    except InputError as error:
        return manifest.noting(errors=[Finding(Kind.UNUSABLE, f"{where}: {error}")] * need_labels)
    manifest = manifest.labelled(labels)
    if not need_labels or not (left_out := sorted(manifest.bags.keys() - labels.keys())):
        return manifest
    columns = " or ".join(f'"{name}"' for name in outcome.read_from)
    cause = f"{where}: {len(left_out)} patients have no value in {columns}, and are left out"
    note = Finding(Kind.NO_DIAGNOSIS, cause, "Fill in those that are known.", left_out)
    manifest = manifest.without(lambda row: not row.label, Why.NO_DIAGNOSIS)
    return manifest.noting(note) if manifest.bags else manifest.noting(errors=[note])


def _ask_about_codes(numbers: Collection[str], reading: Reading) -> None:
    kept = set(map(class_key, reading.keep_labels or ()))
    codes = (Numbers.of(numbers) or Numbers()).codes_among(numbers)
    if flags := " ".join(sorted(code for code in codes if class_key(code) not in kept)):
        raise InputError(
            f'the column "{reading.outcome.read_from[0]}" has {flags}, which looks like a code for a missing value. '
            f"If it is one, give --missing-labels {flags}. If it is a true value, give --keep-labels {flags}."
        )


def _cells(manifest: Manifest, reading: Reading) -> Iterator[dict[str, str]]:
    declared = set(map(class_key, reading.missing_labels or ()))
    for name in reading.outcome.read_from:
        values = column_values(manifest.patients, name, f"--{reading.outcome.kind}")
        if several := [patient for patient, text in values.items() if text == SEVERAL]:
            raise InputError(
                f'in the column "{name}", the rows of these patients differ: {listed(several)}. '
                "Keep one value for each patient."
            )
        yield {patient: "" if class_key(text) in declared else text for patient, text in values.items()}
