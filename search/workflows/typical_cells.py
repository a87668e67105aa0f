"""Cells of a study's development patients, for the review page to show beside new ones."""

import numpy as np

from raamil.ensemble import Ensemble
from raamil.errors import InputError
from raamil.members.case import Case
from search.reporting.review.gallery import ShownRegion, gallery_of
from search.study.stored import StoredStudy
from search.tuning.learnt_blend import model_out_of_fold
from search.tuning.trials import stored_trials
from search.workflows.study_cohort import cohort_of

PATIENTS_A_CLASS = 4


def typical_cells(study: StoredStudy | None, trial: int, ensemble: Ensemble) -> dict[str, list[ShownRegion]]:
    """By class, the top region of the patients who were most surely given it, rightly, out of fold."""
    if not ensemble.encoder.takes_pixels:
        raise InputError("This model takes features, which have no pictures. Leave --typical-cells out.")
    winner = study and next((each for each in stored_trials(study) if each.number == trial), None)
    patients = {p.id: p for p in cohort_of(study, study.request).patients} if study else {}
    if not (
        study
        and winner
        and all(one.id in patients and patients[one.id].keys == tuple(one.keys) for one in study.plan.development)
    ):
        raise InputError(
            "--typical-cells are cut from the study's own development patients, and the study or their images are not "
            "here as they were. Run this in the study's folder, or leave --typical-cells out."
        )
    values = {one.id: ensemble.covariates.read(one.covariates) for one in study.plan.development}
    outputs, _ = model_out_of_fold(study, winner)
    table = study.plan.outcome.table(study.plan.development, outputs)
    found = {}
    for number, name in enumerate(table.classes):
        rightly = np.flatnonzero((table.truth == number) & (table.probabilities.argmax(axis=1) == number))
        surest = rightly[np.argsort(-table.probabilities[rightly, number], kind="stable")[:PATIENTS_A_CLASS]]
        found[name] = [
            region
            for patient in (patients[table.ids[index]] for index in surest)
            for region in gallery_of(
                patient,
                ensemble.judge(Case.of_sources(ensemble.tokeniser, patient.sources, values[patient.id])),
                1,
                None,
            ).regions
        ]
    return found
