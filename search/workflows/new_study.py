"""Making a study: its options are resolved into a plan, which is all that later steps and commands go by."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace

from raamil.cohort.covariates import checked_covariates, covariate_values
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import FOLDS
from raamil.errors import InputError, refuse_errors
from raamil.features.catalogue import DINOV2_SMALL, LUNIT_DINO
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.outcomes.classes import Classes
from raamil.stats.objectives import AUC
from raamil.synthetic import demo, example
from raamil.tables.covariates import Covariates
from search import console
from search.command_text import command
from search.holdout.record import SMOKE_TEST_TRIALS, Record, record_split
from search.redaction import redacted
from search.stores.locations import Location
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import Tracker
from search.study.choices import DecisionOptions
from search.study.config import Config
from search.study.options import DEFAULT_TRIALS, Machine, RunOptions
from search.study.own_model_check import try_own_model
from search.study.plan import Enrolled, Plan
from search.study.presets import PRESETS
from search.study.space import build_space, extremes, settings_for
from search.study.stored import LatestRequest, create_study, find_experiment
from search.study.stored_cohort import MANIFEST, manifest_to_store, stamp_of
from search.tuning.scout import Scouting, scales, scout
from search.workflows.check_cohort import fresh_test_hint, marks_of, read_cohort, with_split
from search.workflows.choose_view import (
    asked_view,
    fitted_view,
    foreign_encoder,
    learnt_members,
    members_for,
    settings_for_encoder,
    view_warnings,
)
from search.workflows.opened_study import OpenedStudy, named_encoder, requested_encoder
from search.workflows.study_cohort import reading_of


def new_study(location: Location, name: str, options: RunOptions, config: Config, machine: Machine) -> OpenedStudy:
    request = _request(options, config)
    reading = reading_of(request)
    cohort = read_cohort(reading)
    record = Record.read(Tracker(location)) if location.has_store else None
    split = with_split(cohort, reading, options, record)
    for warning in (*split.cohort.warnings, *fresh_test_hint(split.cohort, reading, record)):
        console.warn(warning)
    refuse_errors(split.cohort.errors)
    stamp = stamp_of(reading)
    labels = [patient.label for patient in cohort.patients if split.folds[patient.id] is not None]
    decision_options = DecisionOptions().updated(options, cohort, labels)
    marks = marks_of(cohort, options, decision_options.target)
    covariates = covariate_values(cohort.patients, Covariates.named(options.covariates))
    columns = checked_covariates(covariates, [p for p in cohort.patients if split.folds[p.id] is not None])
    if options.objective == AUC.flag:
        _require_two_classes_a_fold(cohort, split.folds)

    encoder = foreign_encoder(cohort) if reading.features else requested_encoder(request, is_new=True)
    preset = options.preset
    changes = config.space | options.given_settings()
    settings = settings_for_encoder(encoder, preset, changes)
    space = build_space(settings if request.reading else {"max_epochs": demo.MAX_EPOCHS} | settings)
    outcome = Classes(cohort.classes)
    members = members_for(
        preset, outcome, with_own_model=bool(config.own_model), with_covariates=bool(options.covariates)
    )
    asked = asked_view(encoder, cohort, space, members, options.view())
    if config.own_model:
        for pick in (0, -1):
            values = {name: extremes(space, name)[pick] for name in space}
            try_own_model(settings_for(space, values, config.own_model), asked.shape[1], outcome.width)
    tracker = Tracker(location)
    experiment = find_experiment(tracker, name) or tracker.create_experiment(name)

    def draw(record: Record) -> tuple[Plan, Collection[str]]:
        """Drawn again under the record's lock, since another study may have placed these patients meanwhile."""
        final = with_split(cohort, reading, options, record)
        refuse_errors(final.cohort.errors)
        development = [patient for patient in cohort.patients if final.folds[patient.id] is not None]
        plan = Plan(
            name=name,
            id=experiment.tags[OWN_EXPERIMENT],
            synthetic=request.reading is None or any((folder / example.MARKER).exists() for folder in reading.folders),
            outcome=outcome,
            patients=[
                Enrolled.of(p, final.folds[p.id], marks.by_patient.get(p.id, ()), covariates[p.id])
                for p in final.cohort.patients
            ],
            warnings=(*final.cohort.manifest.warnings, *marks.caveats),
            encoder=encoder.name,
            encoder_hash=encoder.fingerprint,
            encoder_licence=encoder.licence,
            space=space,
            options=options.study_options(),
            view=fitted_view(asked, options.stain, cohort, development).view.changes(),
            members=members,
            learnt=learnt_members(preset, members),
            own_model=config.own_model,
            covariates=columns if final.folds == split.folds else checked_covariates(covariates, development),
            split_by=final.cohort.manifest.split_by,
            cohort_stamp=stamp,
            cohort_folders=[os.path.abspath(folder) for folder in reading.folders],  # noqa: PTH100
        )
        return plan, final.stated

    plan = record_split(tracker, cohort.patients, draw)
    scouting = _scouted(plan, Tokeniser(encoder, View.from_changes(plan.view)), cohort, options.view(), machine)
    about_the_view = view_warnings(scouting.chosen, cohort, scouted=bool(scouting.table))
    for finding in about_the_view:
        console.warn(str(finding))
    plan = replace(
        plan,
        view=scouting.chosen.view.changes(),
        warnings=(*plan.warnings, *about_the_view),
        scout=scouting.table,
        scout_optimism=scouting.optimism,
    )
    in_use = [*decision_options.subgroups, *columns.names, *filter(None, [options.folds_by])]
    files = {MANIFEST: manifest_to_store(plan, cohort, in_use), **scouting.files()}
    study = create_study(tracker, experiment, plan, request, command("run", options.given()), files)
    return OpenedStudy(study, request, decision_options, split.cohort, scouting.chosen)


def _require_two_classes_a_fold(cohort: Cohort, folds: Mapping[str, int | None]) -> None:
    for fold in range(FOLDS):
        if len({patient.label for patient in cohort.patients if folds[patient.id] == fold}) < 2:
            raise InputError(
                f"Fold {fold} has patients of only one class, so it has no AUC. Choose other folds, or leave out "
                "--objective auc."
            )


def _request(options: RunOptions, config: Config) -> LatestRequest:
    reading = options.reading()
    trials = options.trials or DEFAULT_TRIALS
    named = named_encoder(options, config)
    if reading is None:
        console.say("No --data was given, so this study uses a synthetic demo cohort of drawn cells.")
    usual = DINOV2_SMALL if reading is None else LUNIT_DINO
    return LatestRequest(
        trials=trials,
        no_holdout=options.no_holdout,
        reading=reading,
        encoder="" if reading and reading.features else named or usual.name,
        weights=options.weights or config.weights,
        from_smoke_test=trials < SMOKE_TEST_TRIALS,
        storage=options.storage and redacted(options.storage),
    )


def _scouted(plan: Plan, fitted: Tokeniser, cohort: Cohort, asked: View, machine: Machine) -> Scouting:
    if not PRESETS[plan.preset].adapts:
        return Scouting(fitted)
    development = plan.development_of(cohort)
    candidates = scales(fitted, development, asked)
    if len(candidates) > 1 and any(mark.box and not mark.normal for one in plan.development for mark in one.marks):
        console.say("Single cells are marked, so the study takes the finest scale, and no scout is needed.")
        return Scouting(candidates[-1])
    return scout(plan, candidates, development, machine)
