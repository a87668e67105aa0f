"""One diagnosis for each patient, in one spelling. The readers only copy labels, and all of them are judged here."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from raamil.cohort.findings import Finding, Kind, quoted
from raamil.cohort.manifest import Manifest, Why
from raamil.cohort.patients import Reading
from raamil.tables.values import class_key, commonest_spellings, possible_codes, says_missing


def with_labels(manifest: Manifest, reading: Reading, *, need_labels: bool) -> Manifest:
    """Patients with no diagnosis are left out of a study, and unlabelled in a prediction."""
    where = manifest.table or reading.data
    one_each = [bag[0].label for bag in manifest.bags.values()]
    commonest = commonest_spellings([*one_each, *{row.label for row in manifest.rows}])
    spellings = {text: " ".join(label.split()) for text, label in commonest.items()}
    kept = set(map(class_key, reading.keep_labels or ()))
    declared = set(map(class_key, reading.missing_labels or ()))
    labels = {label for label in spellings.values() if label and class_key(label) not in kept}
    missing = {label for label in labels if says_missing(label) or class_key(label) in declared}
    codes = set() if manifest.literal else possible_codes(set(spellings.values()) - missing) & labels
    if not need_labels:
        spellings = {text: "" if label in missing | codes else label for text, label in spellings.items()}
    manifest = manifest.filled(lambda row: replace(row, label=spellings[row.label]))
    manifest = manifest.noting(errors=_contradictions(manifest, missing, need_labels))
    if not need_labels:
        return manifest

    manifest = manifest.noting(*_merged(spellings, str(where)))
    if codes:
        flags = " ".join(sorted(codes))
        cause = f"{where}: the label {quoted(codes)} may be a class, or a code for a missing diagnosis"
        fix = f"If it is a class, give --keep-labels {flags}. To leave them out, give --missing-labels {flags}."
        manifest = manifest.noting(errors=[Finding(Kind.LAYOUT, cause, fix)])
    if left_out := [name for name, bag in manifest.bags.items() if bag[0].label in missing]:
        cause = f"{where}: a label of {quoted(missing)} means no diagnosis, so {len(left_out)} patients are left out"
        note = Finding(Kind.NO_DIAGNOSIS, cause, "If it is a class, name it with --keep-labels.", left_out)
        manifest = manifest.without(lambda row: row.label in missing, Why.NO_DIAGNOSIS)
        manifest = manifest.noting(note) if manifest.bags else manifest.noting(errors=[note])
    if not manifest.bags and not manifest.errors:
        return manifest.noting(errors=[Finding(Kind.UNUSABLE, f"{where} gives no patient a file", "Fill in its rows.")])
    return manifest


def _merged(spellings: Mapping[str, str], where: str) -> list[Finding]:
    alike = defaultdict(set)
    for text, label in spellings.items():
        alike[label].add(text)
    merged = [(texts, label) for label, texts in alike.items() if len(texts) > 1][:20]
    how = "differ only in case or spacing, and are one label"
    return [Finding(Kind.NOTE, f'{where}: {quoted(texts)} {how}, "{label}"') for texts, label in merged]


def _contradictions(manifest: Manifest, missing: Collection[str], need_labels: bool) -> Iterator[Finding]:
    """A file never takes the diagnosis of its patient's other files: nobody gave it that."""
    for patient, bag in manifest.bags.items():
        places = {row.label: row.where or row.path for row in reversed(bag)}
        if (blank := places.pop("", None)) and need_labels:
            cause = f'{blank}: patient "{patient}" has a blank label'
            yield Finding(Kind.UNUSABLE, cause, "Fill it in, or remove the row.", owner=patient)
        if len(places) > 1 and any(label not in missing for label in places):
            labels = sorted(places)[:8]
            cause = f'{" and ".join(str(places[label]) for label in labels)}: patient "{patient}" is both'
            fix = "Keep one label for each patient, and give different patients different ids."
            yield Finding(Kind.UNUSABLE, f"{cause} {' and '.join(labels)}", fix, owner=patient)
