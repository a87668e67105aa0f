"""One cohort under several extractors. No file is then alike, but exactly the same ids have the same outcomes.

Each patient gets one more hash: of the digest of all those ids and outcomes, and of their place among them.
"""

from collections.abc import Sequence
from dataclasses import replace

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Cohort
from raamil.files import fingerprint
from raamil.outcomes.outcome import Labelled
from raamil.tables.values import class_key
from search.holdout.record import Record
from search.study.stored import all_studies


def cohort_hashes(patients: Sequence[Labelled]) -> dict[str, str]:
    """By patient."""
    outcomes = sorted((patient.id, class_key(patient.label)) for patient in patients)
    digest = fingerprint(outcomes)
    return {name: fingerprint([digest, place]) for place, (name, _) in enumerate(outcomes)}


def with_twins(cohort: Cohort, record: Record, different_people: bool) -> Cohort:
    """The recognised cohort with those hashes. An earlier release's study has none, and lends it those of its files."""
    cohort = record.recognised(cohort)
    if different_people:
        return cohort
    hashes = cohort_hashes(cohort.patients)
    added = {name: {key} for name, key in hashes.items()}
    is_known = record.knows(list(hashes.values()))
    for study in all_studies(record.tracker) if record.tracker and not is_known else ():
        if not study.plan.options.different_people and cohort_hashes(study.plan.patients) == hashes:
            for patient in study.plan.patients:
                added[patient.id].update(patient.hashes)
    patients = [replace(p, recorded_hashes=tuple(sorted({*p.hashes, *added[p.id]}))) for p in cohort.patients]
    manifest = cohort.manifest
    if any(
        record.knows(new.hashes) and not record.knows(old.hashes)
        for new, old in zip(patients, cohort.patients, strict=True)
    ):
        cause = "These ids and outcomes are exactly an earlier study's, so its split and its looks hold here too"
        manifest = manifest.noting(Finding(Kind.NOTE, cause, "If they are other people, give --different-people."))
    return replace(cohort, patients=tuple(patients), manifest=manifest)
