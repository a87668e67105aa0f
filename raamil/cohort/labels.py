"""One diagnosis for each patient, in one spelling; and the labels that mean that there is none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from raamil.cohort.findings import Finding, Kind, quoted
from raamil.cohort.manifest import Manifest, Row, Why
from raamil.cohort.patients import Reading
from raamil.tables.values import class_key, commonest_spellings, possible_codes, says_missing


def with_labels(manifest: Manifest, reading: Reading, *, need_labels: bool) -> Manifest:
    """Files with no diagnosis are left out of a study, and unlabelled in a prediction."""
    where = manifest.table or reading.data
    spellings = commonest_spellings(rows[0].label for rows in manifest.bags.values())
    spellings = commonest_spellings(row.label for row in manifest.rows) | spellings
    kept, declared = (set(map(class_key, labels or ())) for labels in (reading.keep_labels, reading.missing_labels))
    labels = {label for label in spellings if label and class_key(label) not in kept}
    missing = {label for label in labels if says_missing(label) or class_key(label) in declared}
    codes = set() if manifest.literal else possible_codes(spellings.keys() - missing) & labels
    if not need_labels:
        spellings |= dict.fromkeys(missing | codes, "")
        return manifest.filled(lambda row: replace(row, label=spellings[row.label]))

    def tidied(row: Row) -> Row:
        if row.label in missing and not row.why:
            return replace(row, why=Why.NO_DIAGNOSIS)
        return row if spellings[row.label] == row.label else replace(row, label=spellings[row.label])

    manifest = manifest.filled(tidied).noting(*_merged(spellings, str(where)))
    if codes:
        flags = " ".join(sorted(codes))
        cause = f"{where}: the label {quoted(codes)} may be a class, or a code for a missing diagnosis"
        to_drop = f"To leave those patients out, give --missing-labels {flags}."
        fix = f"If it is a class, give --keep-labels {flags}. {to_drop}"
        manifest = manifest.noting(errors=[Finding(Kind.LAYOUT, cause, fix)])
    undiagnosed = {row.patient_id for row in manifest.rows if row.why is Why.NO_DIAGNOSIS and row.label in missing}
    if partly := sorted(undiagnosed & manifest.bags.keys()):
        cause = f"{where}: some files of these patients have a diagnosis, and some {quoted(missing)}"
        manifest = manifest.noting(errors=[Finding(Kind.UNUSABLE, cause, "Keep one label for each patient.", partly)])
    elif undiagnosed:
        who = f"{len(undiagnosed)} patients"
        cause = f"{where}: a label of {quoted(missing)} means no diagnosis, so {who} are left out"
        note = Finding(Kind.NO_DIAGNOSIS, cause, "If it is a class, name it with --keep-labels.", sorted(undiagnosed))
        manifest = manifest.noting(note) if manifest.bags else manifest.noting(errors=[note])
    if not manifest.bags and not manifest.errors:
        return manifest.noting(errors=[Finding(Kind.UNUSABLE, f"{where} gives no patient a file", "Fill in its rows.")])
    return manifest.noting(errors=_contradictions(manifest, str(where)) if manifest.literal else ())


def _merged(spellings: dict[str, str], where: str) -> list[Finding]:
    alike = defaultdict(set)
    for text, label in spellings.items():
        alike[label].add(text)
    merged = [(texts, label) for label, texts in alike.items() if len(texts) > 1][:20]
    how = "differ only in case or spacing, and are one label"
    return [Finding(Kind.NOTE, f'{where}: {quoted(texts)} {how}, "{label}"') for texts, label in merged]


def _contradictions(manifest: Manifest, where: str) -> Iterator[Finding]:
    """Among the rows of a manifest that someone has edited."""
    for patient, rows in manifest.bags.items():
        if any(not row.label for row in rows):
            cause = f'{where}: patient "{patient}" has a blank label'
            yield Finding(Kind.UNUSABLE, cause, "Fill it in, or write no in the column use.", owner=patient)
        for column in ("label", "split", "fold"):
            if len(values := {str(value) for row in rows if (value := getattr(row, column)) not in ("", None)}) > 1:
                cause = f'{where}: the {column} of patient "{patient}" is both {" and ".join(sorted(values))}'
                yield Finding(Kind.UNUSABLE, cause, "Give all of a patient's rows the same one.", owner=patient)
