"""Making a study: its options are resolved into a plan, which is all that later steps and commands go by."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from mlflow.entities import Experiment

from raamil.cohort.covariates import checked_covariates, covariate_values
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import FOLDS
from raamil.errors import InputError, refuse_errors
from raamil.features.catalogue import DINOV2_SMALL, LUNIT_DINO
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import AnyEncoder, Tokeniser
from raamil.features.view import View
from raamil.marks.annotations import Marks
from raamil.members import CLINICAL, members
from raamil.members.networks import Paper
from raamil.nn.settings import OWN, model_for
from raamil.outcomes.outcome import Labelled, Outcome
from raamil.selection.stopping_rule import PATIENCE
from raamil.synthetic import demo, example
from raamil.tables.covariates import Covariates
from search import console
from search.command_text import command, flag
from search.holdout.record import Record, record_split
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
from search.study.space import Space, build_space, extremes, may_use_raa, settings_for
from search.study.stored import SMOKE_TEST_TRIALS, LatestRequest, StoredStudy, create_study, own_experiment
from search.study.stored_cohort import MANIFEST, manifest_to_store, stamp_of
from search.study.views import asked_view, fitted_view, thirds, view_warnings
from search.tuning.scout import Scouting, scales, scout
from search.workflows.check_cohort import SplitCohort, fresh_test_hint, marks_of, read_cohort, with_split
from search.workflows.opened_study import OpenedStudy, foreign_encoder, named_encoder, reading_of, requested_encoder


class Planner:
    """Resolves the options into a plan for any split of their cohort. It stores nothing before ``create``."""

    def __init__(self, options: RunOptions, config: Config) -> None:
        self.options = options
        self.request = _request(options, config)
        self.reading = reading_of(self.request)
        self.reading.outcome.require_meaning(options.given(), flag)
        self.reading.outcome.require_meaning(config.space)
        self.cohort = read_cohort(self.reading)
        self._config = config
        self._marks: Marks | None = None

    def choices(self, development: Sequence[Labelled]) -> DecisionOptions:
        return DecisionOptions().updated(self.options, self.cohort, [patient.label for patient in development])

    @cached_property
    def encoder(self) -> AnyEncoder:
        return foreign_encoder(self.cohort) if self.reading.features else requested_encoder(self.request, is_new=True)

    def plan(self, name: str, split: SplitCohort) -> Plan:
        """It has no id yet, and its scale may still be scouted. The encoder is loaded once all else is right."""
        options = self.options
        patients = split.cohort.patients
        development = [patient for patient in patients if split.folds[patient.id] is not None]
        outcome = self.reading.outcome.settled([patient.label for patient in development])
        target = self.choices(development).target
        marks = self._marks = self._marks or marks_of(self.cohort, options, target)
        covariates = covariate_values(patients, Covariates.named(options.covariates))
        columns = checked_covariates(covariates, development, outcome)
        _require_a_score_in_each_fold(outcome, options.objective, split.cohort, split.folds)
        space = self._space(outcome)
        partners = _partners(options, self._config, outcome)
        asked = asked_view(self.encoder, self.cohort, space, partners, options.view())
        for pick in (0, -1) if self._config.own_model else ():
            values = {name: extremes(space, name)[pick] for name in space}
            try_own_model(settings_for(space, values, self._config.own_model), asked.shape[1], outcome.width)
        folders = self.reading.folders
        return Plan(
            name=name,
            id="",
            synthetic=self.request.reading is None or any((folder / example.MARKER).exists() for folder in folders),
            outcome=outcome,
            patients=[
                Enrolled.of(p, split.folds[p.id], marks.by_patient.get(p.id, ()), covariates[p.id]) for p in patients
            ],
            warnings=(*split.cohort.manifest.warnings, *marks.caveats),
            encoder=self.encoder.name,
            encoder_hash=self.encoder.fingerprint,
            encoder_licence=self.encoder.licence,
            space=space,
            options=options.study_options(),
            view=fitted_view(asked, options.stain, split.cohort, development).view.changes(),
            members=partners,
            learnt=_learnt_members(options.preset, partners),
            own_model=self._config.own_model,
            covariates=columns,
            split_by=split.cohort.manifest.split_by,
            cohort_stamp=self._stamp,
            cohort_folders=[os.path.abspath(folder) for folder in folders],  # noqa: PTH100
        )

    def create(
        self, tracker: Tracker, experiment: Experiment, plan: Plan, verb: str, place: Mapping[str, str] | None = None
    ) -> StoredStudy:
        """Choose the scale, and store the study. ``place`` has the tags of an outer fold."""
        options = self.options
        fitted = Tokeniser(self.encoder, View.from_changes(plan.view))
        scouting = _scouted(plan, fitted, self.cohort, options.view(), options)
        about_the_view = view_warnings(scouting.chosen, self.cohort, scouted=bool(scouting.table))
        console.warn(*about_the_view)
        plan = replace(
            plan,
            view=scouting.chosen.view.changes(),
            warnings=(*plan.warnings, *about_the_view),
            scout=scouting.table,
            scout_optimism=scouting.optimism,
        )
        files = scouting.files(plan.outcome.main_metric.key)
        if not place:  # A cross-validation reads its cohort anew, and refuses one that differs.
            in_use = [*(options.subgroups or ()), *plan.covariates.names, *filter(None, [options.folds_by])]
            files[MANIFEST] = manifest_to_store(plan, self.cohort, in_use)
        return create_study(tracker, experiment, plan, self.request, command(verb, options.given()), files, place)

    @cached_property
    def _stamp(self) -> str:
        return stamp_of(self.reading)

    def _space(self, outcome: Outcome) -> Space:
        changes = self._config.space | self.options.given_settings()
        settings = _settings_for_encoder(self.encoder, self.options.preset, changes) | dict(outcome.settings) | changes
        return build_space(settings if self.request.reading else {"max_epochs": demo.MAX_EPOCHS} | settings)


def new_study(location: Location, name: str, options: RunOptions, config: Config) -> OpenedStudy:
    planner = Planner(options, config)
    cohort = planner.cohort
    record = Record.at(location)
    split = with_split(cohort, planner.reading, options, record)
    console.warn(*split.cohort.warnings, *fresh_test_hint(split.cohort, planner.reading, record))
    refuse_errors(split.cohort.errors)
    first = planner.plan(name, split)
    tracker = Tracker(location)
    experiment = own_experiment(tracker, name, "study")

    def draw(record: Record) -> tuple[Plan, Collection[str]]:
        """Drawn again under the record's lock, since another study may have placed these patients meanwhile."""
        final = with_split(cohort, planner.reading, options, record)
        refuse_errors(final.cohort.errors)
        plan = (
            first
            if (final.folds, final.cohort.patients) == (split.folds, split.cohort.patients)
            else planner.plan(name, final)
        )
        return replace(plan, id=experiment.tags[OWN_EXPERIMENT]), final.stated

    study = planner.create(tracker, experiment, record_split(tracker, cohort.patients, draw), "run")
    tokeniser = Tokeniser(planner.encoder, View.from_changes(study.plan.view))
    return OpenedStudy(study, planner.request, planner.choices(study.plan.development), split.cohort, tokeniser)


def _require_a_score_in_each_fold(outcome: Outcome, flag: str, cohort: Cohort, folds: Mapping[str, int | None]) -> None:
    objective = outcome.objective(flag)
    for fold in range(FOLDS):
        truth = outcome.truth([patient for patient in cohort.patients if folds[patient.id] == fold])
        if np.isnan(objective.of(truth, np.ones((len(truth), outcome.width)))):
            otherwise = "" if objective is outcome.main_metric else f", or leave out --objective {flag}"
            raise InputError(
                f"Fold {fold} has {objective.undefined_with}, so it has no {objective.name}. "
                f"Choose other folds{otherwise}."
            )


def _request(options: RunOptions, config: Config) -> LatestRequest:
    reading = options.reading()
    until_no_gain = PRESETS[options.preset].adapts and not options.trials
    trials = PATIENCE + 1 if until_no_gain else options.trials or DEFAULT_TRIALS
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
        from_smoke_test=trials < SMOKE_TEST_TRIALS and not until_no_gain,
        until_no_gain=until_no_gain,
        storage=options.storage and redacted(options.storage),
    )


def _scouted(plan: Plan, fitted: Tokeniser, cohort: Cohort, asked: View, machine: Machine) -> Scouting:
    if not PRESETS[plan.options.preset].adapts:
        return Scouting(fitted)
    development = plan.development_of(cohort)
    candidates = scales(fitted, development, asked)
    if len(candidates) > 1 and any(mark.box and not mark.normal for one in plan.development for mark in one.marks):
        console.say("Single cells are marked, so the study takes the finest scale, and no scout is needed.")
        return Scouting(candidates[-1])
    return scout(plan, candidates, development, machine)


def _settings_for_encoder(encoder: AnyEncoder, preset: str, changes: Space) -> Space:
    """The preset with the user's changes, and with RAA off where tokens have no neighbours."""
    if changes.get("layer") and isinstance(encoder, ForeignEncoder):
        raise InputError("layer is for pixels, and --features are encoded already. Leave it out of --config.")
    if "model" in changes and may_use_raa(changes) and not encoder.placed:
        raise InputError(
            "Region-affinity attention needs the tiles' coordinates, and not all of these feature files have them. "
            "Give .h5 files with coords, or leave model out."
        )
    adapted: Space = {} if encoder.placed else {"model": model_for(placed=False)}
    if PRESETS[preset].adapts and (earlier := thirds(encoder, None)):
        adapted["layer"] = [earlier[-1], encoder.layers]
    if changes.get("model") == OWN:
        if changes.get("token_share", 1) != 1:
            raise InputError("A module of your own is handed whole bags. Leave token_share out of --config.")
        adapted["token_share"] = 1.0
    return PRESETS[preset].space | adapted | changes


def _partners(options: RunOptions, config: Config, outcome: Outcome) -> list[str]:
    """The members that a study trains beside the searched one."""
    wanted = set(PRESETS[options.preset].members)
    if config.own_model:  # No trial is then the paper's recipe.
        wanted.add(Paper.name)
    if options.covariates:
        wanted.add(CLINICAL)
    return [name for name, member in members().items() if name in wanted and isinstance(outcome, member.predicts)]


def _learnt_members(preset: str, names: Sequence[str]) -> list[str]:
    """Those that are blended with the searched one. The clinical member is, under any preset."""
    if PRESETS[preset].adapts:
        return [name for name in names if members()[name].reads_the_patient]
    return [CLINICAL] if CLINICAL in names else []
