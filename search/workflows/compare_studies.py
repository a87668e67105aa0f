"""Comparing studies, or cross-validations, on the patients that they share. No hold-out is opened."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from raamil.cohort.patients import FOLDS
from raamil.cohort.people import connected
from raamil.errors import InputError, listed
from raamil.selection import comparison
from raamil.selection.optimism import Search
from raamil.stats.intervals import Estimate
from raamil.stats.objectives import Objective
from raamil.tables.values import class_key
from search import console
from search.command_text import command
from search.holdout.look_runs import StoredLook
from search.holdout.twins import cohort_hashes
from search.models.cv_summary import interval
from search.models.registry import find_champion
from search.models.summarising import search_of
from search.reporting.cross_validation import stored_cross_validation
from search.reporting.study_results import gather
from search.stores.locations import Location
from search.study.plan import Enrolled, Plan
from search.study.stored import StoredStudy, open_study
from search.tuning.trials import ranked, stored_trials
from search.workflows.compare_looks import FEWEST_PATIENTS, Pair, pairs_of
from search.workflows.frames import estimates_frame
from search.workflows.results import Comparison


def compare_studies(location: Location, names: Sequence[str]) -> Comparison:
    if len(names) < 2 or len(set(names)) < len(names):
        raise InputError(f"Name two or more different studies. {command('list')} shows those here.")
    nested = {name: found for name in names if (found := stored_cross_validation(location, name))}
    if 0 < len(nested) < len(names):
        raise InputError(f"Only some of these are cross-validations: {listed(nested)}. Compare like with like.")
    studies = [each.studies[0] for each in nested.values()] or [open_study(location, name) for name in names]
    if len({study.plan.outcome.kind for study in studies}) > 1:
        raise InputError(f"The studies {listed(names)} predict different kinds of outcome. Compare studies of one.")
    objectives = {study.plan.maximises for study in studies}
    figure = objectives.pop() if len(objectives) == 1 else studies[0].plan.outcome.main_metric
    looks = {name: [each.pooled.stored] for name, each in nested.items()} or dict(
        zip(names, map(_looks, studies), strict=True)
    )
    pairs = list(pairs_of(looks, figure))
    if nested and not pairs:
        raise InputError(
            f"The cross-validations {listed(names)} have under {FEWEST_PATIENTS} patients in common, or give them "
            "different outcomes. Compare those of one cohort and one outcome."
        )
    try:
        development = None if nested else _in_development(names, studies, figure)
    except InputError:
        if not pairs:
            raise
        development = None
    return _with_pairs(development, pairs, figure)


def _looks(study: StoredStudy) -> list[StoredLook]:
    return [look.stored for look in gather(study).looks] if find_champion(study) else []


def _with_pairs(development: Comparison | None, pairs: Sequence[Pair], figure: Objective) -> Comparison:
    if development and not pairs:
        return development
    rows = [
        (
            " minus ".join(pair.names),
            pair.patients,
            *(f"{each.value:.3f}" for each in pair.figures),
            *_in_words(pair.difference),
        )
        for pair in pairs
    ]
    table = console.table(["pair", "patients", "first", "second", "paired difference", ""], rows)
    text = f"The {figure.name} on the patients whom both have been tested on:\n\n{table}"
    differences = estimates_frame({pair.names: pair.difference for pair in pairs})
    if development:
        return replace(development, summary=f"{development.summary}\n\n{text}", looks=differences)
    figures = {name: each for pair in pairs for name, each in zip(pair.names, pair.figures, strict=True)}
    return Comparison(pairs[0].patients, estimates_frame(figures), differences, math.nan, text, differences)


def _in_words(gap: Estimate) -> tuple[str, str]:
    return interval(gap, "+"), "differ" if gap.low > 0 or gap.high < 0 else "cannot be told apart"


def _in_development(names: Sequence[str], studies: Sequence[StoredStudy], figure: Objective) -> Comparison:
    by_study = [_development(study.plan) for study in studies]
    people = connected(patient.hashes for enrolled in by_study for patient in enrolled)
    person_of = {key: min(hashes) for hashes in people for key in hashes}
    numbers = dict[str, int]()
    # In the first study's order, so that studies with its split get the resamples, and the figures, of their reports.
    numbered = []
    for enrolled in by_study:
        numbered.append([numbers.setdefault(person_of[patient.hashes[0]], len(numbers)) for patient in enrolled])
    _require_common_patients(names, by_study, numbered)

    found = comparison.compare(list(map(_search, studies)), numbered, figure)
    order = sorted(range(len(names)), key=lambda index: -found.corrected[index].value)
    corrected = {names[index]: found.corrected[index] for index in order}
    differences = {(names[a], names[b]): found.differences[a, b] for a, b in combinations(order, 2)}
    gaps = [(" minus ".join(pair), *_in_words(gap)) for pair, gap in differences.items()]
    best = found.corrected[found.best].value
    figures = [(name, interval(estimate)) for name, estimate in corrected.items()]
    lines = [
        f"On their {found.patients} common development patients:",
        console.table(["study", f"corrected CV {figure.name}"], figures),
        console.table(["pair", "paired difference", ""], gaps),
        f'Picking "{names[found.best]}" as the best of these overestimates it by {found.optimism:.3f}, which leaves '
        f"{best - found.optimism:.3f}. No hold-out was opened.",
    ]
    frames = estimates_frame(corrected), estimates_frame(differences)
    return Comparison(found.patients, *frames, found.optimism, "\n\n".join(lines))


def _development(plan: Plan) -> list[Enrolled]:
    """Fold after fold. An earlier release's patients get the hashes by which another extractor's study knows them."""
    twins = {} if plan.options.different_people else cohort_hashes(plan.patients)
    patients = [patient for fold in range(FOLDS) for patient in plan.validation(fold)]
    return [replace(p, hashes=[*p.hashes, twins[p.id]]) for p in patients] if twins else patients


def _search(study: StoredStudy) -> Search:
    if not (trials := ranked(stored_trials(study))):
        raise InputError(f'The study "{study.plan.name}" has no complete trial. Finish it with {command("run")} first.')
    return search_of(study, trials)


def _require_common_patients(names: Sequence[str], by_study: list[list[Enrolled]], numbered: list[list[int]]) -> None:
    by_number = [
        dict(zip(numbers, enrolled, strict=True)) for numbers, enrolled in zip(numbered, by_study, strict=True)
    ]
    common = sorted(set.intersection(*map(set, numbered)))
    if len(common) < FEWEST_PATIENTS:
        raise InputError(
            f"The studies {listed(names)} have {len(common)} development patients in common, by their files' content, "
            f"and a comparison takes {FEWEST_PATIENTS}. Compare studies of one cohort."
        )
    labels = {number: {class_key(patients[number].label) for patients in by_number} for number in common}
    if unlike := [by_number[0][number].id for number in common if len(labels[number]) > 1]:
        raise InputError(
            f"The studies {listed(names)} label the patients {listed(unlike)} differently, so their figures answer "
            "different questions. Compare studies with the same labels."
        )
