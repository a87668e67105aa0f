"""Nested cross-validation. Each outer fold is a whole study, whose hold-out is that fold's patients.

Each step skips what is stored already, so the same command resumes.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace

from mlflow.entities import Experiment, Run

from raamil import formats
from raamil.cohort.findings import Finding, Kind, grouped
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import HOLDOUT
from raamil.cohort.stated_split import with_stated_split
from raamil.devices import choose_device
from raamil.errors import InputError, refuse_errors
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.files import fingerprint
from raamil.members import members
from raamil.members.case import Case
from raamil.outer_folds import OuterFold, dealt_folds, numbered_folds, published_folds
from raamil.split import draw_split
from search import console
from search.command_text import command
from search.holdout.look_runs import log_look, read_look
from search.holdout.record import Look, Record, claim_look, finish_look
from search.holdout.scoring import Panel
from search.holdout.twins import with_twins
from search.models.promotion import whole_model
from search.reporting.cross_validation import SUMMARY, CrossValidationResults
from search.stores.locations import Location, storage_url
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import PARENT, Tracker
from search.study.options import CrossvalOptions
from search.study.plan import Plan
from search.study.stored import CROSS_VALIDATION, OUTER_FOLD, StoredStudy, at_work, outer_studies, own_experiment
from search.tuning.encoding import backlogs_of, encode, encoding_on
from search.tuning.jobs import Jobs
from search.tuning.optuna_store import open_optuna_study
from search.workers.fold_queue import FoldQueue
from search.workflows.check_cohort import SplitCohort
from search.workflows.new_study import Planner
from search.workflows.run_study import config_of, encode_development, executor_for, find_winner


def cross_validate(location: Location, name: str, options: CrossvalOptions) -> CrossValidationResults:
    """The caller holds its locks."""
    choose_device(options.own_device)
    writer = location.writer()
    if options.out:
        writer.check_folder("--out", options.out, replace=True)
    planner = Planner(options, config_of(options, None))
    cohort = _unsealed(location, planner, options)
    folds = _outer_folds(cohort, options)
    plans = [_plan(planner, cohort, fold, f"{name}, outer fold {number}") for number, fold in enumerate(folds)]

    tracker = Tracker(location)
    experiment = own_experiment(tracker, name, CROSS_VALIDATION)
    plans = [replace(plan, id=experiment.tags[OWN_EXPERIMENT]) for plan in plans]
    root = _root_run(tracker, experiment, planner, plans)
    look = _claimed(tracker, replace(plans[0], name=name), cohort, folds)
    with at_work(tracker, root):
        _study_each(tracker, experiment, root, planner, cohort, plans, look)
        results = CrossValidationResults(outer_studies(tracker, experiment), look, options.run_keywords())
        files = results.files()
        tracker.put(root, files)
        tracker.log(root, metrics=results.metrics)
    if not look.figures:
        finish_look(tracker, replace(look, figures={key: each.value for key, each in results.pooled.overall.items()}))
    if options.out:
        writer.files("--out", options.out, files, replace=True)
    return results


def _unsealed(location: Location, planner: Planner, options: CrossvalOptions) -> Cohort:
    """The cohort, unless some of it is set aside for a test that has not been taken."""
    cohort = planner.cohort
    ignored = options.ignore_split or bool(options.splits)
    cohort = with_stated_split(cohort.manifest, planner.reading.folders, (), ignored, any_folds=True).cohort()
    console.warn(*cohort.warnings)
    refuse_errors(cohort.errors)
    if held := sum(patient.side == HOLDOUT for patient in cohort.patients):
        raise InputError(
            f"The cohort sets {held} patients aside for testing, by {cohort.manifest.split_by}, and a cross-validation "
            f"trains on everyone. To test on those patients, use {command('run')}. To pool them, give --ignore-split."
        )
    record = Record.at(location)
    cohort = with_twins(cohort, record, options.different_people)
    closed = [study for patient in cohort.patients if (study := record.closed_in(patient.hashes, ""))]
    if closed:
        raise InputError(
            f'{closed.count(closed[0])} of these patients are in the hold-out of "{closed[0]}", which is still closed, '
            "and a cross-validation would score them. Leave them out of the table, or open that hold-out first: "
            f"{command('evaluate', {'study': closed[0]})}"
        )
    return cohort


def _outer_folds(cohort: Cohort, options: CrossvalOptions) -> list[OuterFold]:
    if options.splits:
        return published_folds(cohort, options.splits, options.encoding)
    stated = {patient.id: patient.fold for patient in cohort.patients if patient.fold is not None}
    if not stated:
        return dealt_folds(cohort, options.outer_folds, options.split_seed, options.folds_by)
    if len(stated) < len(cohort.patients) or options.outer_folds or options.folds_by:
        raise InputError(
            "The table's column of folds gives the outer folds. Fill it in for everyone, and leave out --outer-folds "
            "and --folds-by. To deal other folds, give --ignore-split."
        )
    console.say("The outer folds are those of the table's column of folds.")
    if any(len({stated[name] for name in names}) > 1 for names in cohort.linked):
        raise InputError("The table's folds part patients who may be one person. Correct them, or give --ignore-split.")
    return numbered_folds(stated)


def _plan(planner: Planner, cohort: Cohort, fold: OuterFold, name: str) -> Plan:
    """Its own five folds keep the groups of ``--folds-by`` whole too, where enough groups are left for that."""
    options = planner.options
    rows = [
        replace(row, split=fold.sides[name], fold=None) for name in fold.sides for row in cohort.manifest.bags[name]
    ]
    patients = [replace(p, side=fold.sides[p.id], fold=None) for p in cohort.patients if p.id in fold.sides]
    manifest = replace(cohort.manifest, rows=rows, split_by=fold.origin).noting(*_notes(cohort, fold))
    part = replace(cohort, patients=tuple(patients), manifest=manifest)
    split = draw_split(part, options.split_seed, folds_by=options.folds_by)
    if split.faults and options.folds_by:
        split = draw_split(part, options.split_seed)
    refuse_errors([f"{fold.origin or name}: {fault}" for fault in grouped(split.faults)])
    return planner.plan(name, SplitCohort(part, split.folds))


def _notes(cohort: Cohort, fold: OuterFold) -> list[Finding]:
    counts = {
        "of its names are not in the cohort": fold.strangers,
        "of the cohort's patients are not in it": len(cohort.patients) - len(fold.sides),
        "of its test patients are listed for training too, and were scored and not trained on": fold.parted,
    }
    found = "; ".join(f"{count} {words}" for words, count in counts.items() if count)
    return [Finding(Kind.NOTE, f"{fold.origin}: {found}")] if found else []


def _root_run(tracker: Tracker, experiment: Experiment, planner: Planner, plans: Sequence[Plan]) -> Run:
    """The run above all others. It remembers what defines the cross-validation, so that a resume cannot mix two."""
    first = plans[0]
    choices = planner.choices(first.development)
    defining = {
        "patients, outcomes or folds": [
            [(p.id, p.label, p.keys, p.fold, p.covariates) for p in each.patients] for each in plans
        ],
        "marks": [[list(map(asdict, patient.marks)) for patient in plan.development] for plan in plans],
        "encoder": first.encoder_hash,
        "settings": [first.space, first.own_model and first.own_model.source],
        "flags": [first.compared_options, planner.options.trials, str(choices.target), choices.horizons],
    }
    tags = {f"raamil.defining.{number}": fingerprint(value) for number, value in enumerate(defining.values())}
    for run in tracker.runs(experiment.experiment_id, CROSS_VALIDATION):
        if differing := [what for what, tag in zip(defining, tags, strict=True) if run.data.tags[tag] != tags[tag]]:
            raise InputError(
                f'The cross-validation "{experiment.name}" exists, and this command differs from it in its '
                f"{differing[0]}. For a new one, give another --study. To resume it: {run.data.tags['command']}"
            )
        return run
    tags["command"] = command("crossval", planner.options.given())
    return tracker.start(experiment.experiment_id, CROSS_VALIDATION, experiment.name, tags)


def _claimed(tracker: Tracker, plan: Plan, cohort: Cohort, folds: Sequence[OuterFold]) -> Look:
    """One look covers all the folds, and is recorded before any is studied."""
    for look in Record.read(tracker).looks:
        if look.study_id == plan.id:
            return look
    tested = [patient for patient in cohort.patients if any(fold.sides.get(patient.id) == HOLDOUT for fold in folds)]
    return claim_look(tracker, plan, CROSS_VALIDATION, tested, version=0, trial=0, again=True)


def _study_each(
    tracker: Tracker,
    experiment: Experiment,
    root: Run,
    planner: Planner,
    cohort: Cohort,
    plans: Sequence[Plan],
    look: Look,
) -> None:
    options = planner.options
    stored = outer_studies(tracker, experiment)
    tested = sorted({patient.id for plan in plans for patient in plan.holdout})
    for study in stored[:1]:  # The report goes by the first fold's subgroups and order of classes.
        planner.choices(study.plan.development).remember(study)
        tracker.finish(study.run)
    queue = None
    with ExitStack() as stack:
        for number, plan in enumerate(plans):
            if number < len(stored) and read_look(stored[number], replace(look, level="holdout")):
                continue
            console.say(f"Outer fold {number} ({number + 1} of {len(plans)}): {len(plan.holdout)} patients to test.")
            place = {PARENT: root.info.run_id, OUTER_FOLD: str(number)}
            study = (
                stored[number] if number < len(stored) else planner.create(tracker, experiment, plan, "crossval", place)
            )
            planner.choices(plan.development).remember(study)
            tracker.reopen(study.run)
            tokeniser = Tokeniser(planner.encoder, View.from_changes(study.plan.view))
            encode_development(study, cohort, tokeniser, options, studies=0 if queue else len(plans) - number)
            jobs = Jobs(study.plan, tokeniser, cohort)
            workers = jobs.workers_worth_starting(study.request.trials * len(plans))
            queue = queue or FoldQueue(stack.enter_context(closing(executor_for(options, workers))))
            rows = [tested.index(patient.id) for patient in plan.holdout]
            its_look = replace(
                look,
                level="holdout",
                scored_before=[look.scored_before[row] for row in rows],
                trained_before=[look.trained_before[row] for row in rows],
            )
            _search_and_score(study, jobs, queue, cohort, planner, its_look)


def _search_and_score(
    study: StoredStudy, jobs: Jobs, queue: FoldQueue, cohort: Cohort, planner: Planner, look: Look
) -> None:
    options = planner.options
    plan = study.plan
    tokeniser = jobs.tokeniser
    winner, summary = find_winner(study, open_optuna_study(study, storage_url(options.storage)), jobs, queue, options)
    ensemble, rules = whole_model(study, winner, jobs, options)
    panel = Panel(study, ensemble, summary)
    by_id = {patient.id: patient for patient in cohort.patients}
    patients = [replace(by_id[each.id], sources=tuple(by_id[each.id].sources_by_key)) for each in plan.holdout]
    is_sampled = tokeniser.view.max_tiles is not None
    if not is_sampled:  # The other folds train on these patients, and find them in the cache.
        encode(backlogs_of(tokeniser, [members()[name] for name in plan.members], patients), options)
    scored = []
    with encoding_on(options.encoding_cluster, options.device) as encoding:
        for enrolled, patient in zip(plan.holdout, patients, strict=True):
            clinical = ensemble.covariates.read(enrolled.covariates)
            case = Case.of_cache(tokeniser, patient, clinical=clinical, placed=True)
            if is_sampled:
                case = Case.of_sources(ensemble.tokeniser, patient.sources, clinical, encoding)
            scored.append(panel.score(patient, case, enrolled.marks))
    study.tracker.put(study.run, {SUMMARY: formats.dump("summary", summary).encode()})
    study.tracker.finish(study.run)
    log_look(study, replace(look, trial=summary.trial), ensemble, rules, scored, {"shift": None})
