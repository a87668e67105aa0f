"""The whole job, step by step. Each step skips what is stored already, so any run can be resumed."""

from contextlib import closing
from dataclasses import replace

from raamil.cohort.manifest import Cohort
from raamil.devices import choose_device, usable_gpus
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import describe_view
from raamil.members import members
from raamil.nn.own_model import keywords_of
from raamil.nn.settings import OwnModel
from raamil.parallel import usable_cores, usable_memory
from search import console
from search.holdout.patients import holdout_patients
from search.holdout.record import AlreadyScored, Look, Record, finish_look
from search.holdout.scoring import take_look
from search.models.cv_summary import Summary
from search.models.promotion import promote
from search.models.registry import find_champion, require_willing_registry
from search.models.summarising import Winner, summarise
from search.reporting.links import publish_views
from search.reporting.page import publish_report
from search.reporting.study_results import StudyResults, gather
from search.stores.locations import Location, storage_url
from search.stores.tracking import Tracker
from search.study.choices import DecisionOptions
from search.study.config import Config, read_config
from search.study.options import Machine, RunOptions
from search.study.own_model_check import read_own_model
from search.study.space import kernel_sizes
from search.study.stored import PROMOTED_AT, StoredStudy, find_study
from search.tuning.baseline_runs import find_baseline, train_baseline, train_partners
from search.tuning.baselines import baselines_of
from search.tuning.driver import Driver
from search.tuning.encoding import backlogs_of, encode, encoding_on
from search.tuning.estimate import announce
from search.tuning.fold_runs import discard_unfinished_folds
from search.tuning.jobs import Jobs
from search.tuning.optuna_store import OptunaStudy, open_optuna_study
from search.tuning.trials import stored_trials
from search.tuning.winner import intact_trials
from search.workers.fold_queue import Executor, FoldQueue
from search.workers.local_pool import LocalPool
from search.workflows.check_cohort import SplitCohort
from search.workflows.new_study import new_study
from search.workflows.opened_study import OpenedStudy
from search.workflows.relabel import amend_from_table, corrected_labels
from search.workflows.resumed_study import resumed_study

DRIVER_BYTES = 1_500_000_000
WORKER_BYTES = 1_200_000_000
"""What each takes on ordinary bags."""


def run_study(location: Location, name: str, options: RunOptions) -> StudyResults:
    """Carry the study as far as the options ask. The caller holds its locks."""
    choose_device(options.own_device)
    opened, trials = set_up(location, name, options)
    study = opened.study
    cohort = opened.cohort
    require_willing_registry(study)
    publish_views(study)
    request = study.request
    closed = Record.read(study.tracker).why_closed(study.plan, request)
    if closed:
        console.say(f"This run will not open the hold-out: {closed}.")
    else:
        end = "its search has stopped gaining" if request.until_no_gain else f"its {request.trials} trials are finished"
        console.say(f"This run will open the hold-out, once, when {end}.")

    promoted = _searched(study, trials) and _promoted(study, len(trials.trials()))
    if promoted and closed and study.run.info.status == "FINISHED":
        return gather(study)

    look = None
    with study.at_work():
        if not promoted:
            encode_development(study, cohort, opened.tokeniser, options)
            _search_and_promote(study, trials, Jobs(study.plan, opened.tokeniser, cohort), options)
            publish_views(study)
        if not _searched(study, trials):
            console.say("The time ran out with trials left, so the hold-out stays closed. The same command resumes.")
        elif not closed:
            look = _open_holdout(study, cohort, options)
        results = publish_report(study)
        if look:
            finish_look(study.tracker, look)
    return results


def _searched(study: StoredStudy, trials: OptunaStudy) -> bool:
    return len(trials.trials()) >= study.request.trials and not trials.running()


def _promoted(study: StoredStudy, trials: int) -> bool:
    champion = find_champion(study)
    if champion is None or study.trials_judged != trials or not champion.rules.serve(DecisionOptions.of(study)):
        return False
    summary = champion.summary
    winner = next((trial for trial in stored_trials(study) if trial.number == summary.trial), None)
    wanted = baselines_of(study.plan, winner.number, winner.settings) if winner else []
    return all(find_baseline(study, each) for each in wanted if each.name in summary.baselines)


def encode_development(
    study: StoredStudy, cohort: Cohort, tokeniser: Tokeniser, machine: Machine, studies: int = 1
) -> None:
    """It first says what so many ``studies`` like this one will take."""
    plan = study.plan
    partners = [members()[name] for name in plan.members]
    backlogs = backlogs_of(tokeniser, partners, plan.development_of(cohort))
    sizes = kernel_sizes(plan.space)
    if studies:
        cache_bytes = backlogs[0].require_room(sizes) + sum(each.nbytes for each in backlogs[1:])
        announce(study, backlogs, machine, cache_bytes, studies)
    encode(backlogs, machine, sizes)


def find_winner(
    study: StoredStudy, trials: OptunaStudy, jobs: Jobs, queue: FoldQueue, machine: Machine
) -> tuple[Winner, Summary]:
    """Train all that is missing: the partners, the trials and the baselines."""
    discard_unfinished_folds(study)
    jobs.partners = train_partners(study, jobs, queue)
    if study.plan.learnt:
        console.say("A trial's score is that of the attention network alone. The other models join it at the end.")
    Driver(study, trials, jobs, queue).search(machine.timeout)
    ranking = intact_trials(study, jobs, queue)
    wanted = baselines_of(study.plan, ranking[0].number, ranking[0].settings)
    baselines = [trained for each in wanted if (trained := train_baseline(study, each, jobs, queue))]
    winner = Winner.of(study, ranking[0], jobs)
    return winner, summarise(study, winner, ranking, baselines, jobs)


def _search_and_promote(study: StoredStudy, trials: OptunaStudy, jobs: Jobs, machine: Machine) -> None:
    with closing(executor_for(machine, jobs.workers_worth_starting(study.request.trials))) as executor:
        winner, summary = find_winner(study, trials, jobs, FoldQueue(executor), machine)
    record = Record.read(study.tracker)
    promote(study, winner, jobs, summary, machine, holdout_opened=any(map(record.scored, study.plan.holdout_hashes)))
    for objective in study.plan.outcome.objectives:
        figure = summary.rows[0].figures[objective.key]
        corrected = figure.corrected
        name = f"corrected_cv_{objective.key}"
        if corrected.defined:
            figures = {name: corrected.value, f"{name}_low": corrected.low, f"{name}_high": corrected.high}
            study.tracker.log(study.run, metrics={f"best_cv_{objective.key}": figure.mean, **figures})
    study.set_tags({"best_trial": summary.trial, PROMOTED_AT: len(trials.trials())})


def executor_for(machine: Machine, most: int) -> Executor:
    if machine.cluster:
        from search.workers.cluster import DaskCluster

        return DaskCluster(machine.cluster, machine.device, machine.timeout)
    device = choose_device(machine.device).type
    available = len(usable_gpus()) if device == "cuda" else {"cpu": usable_cores(), "mps": 1}[device]
    workers = machine.workers or max(min(available, most, (usable_memory() - DRIVER_BYTES) // WORKER_BYTES), 1)
    console.say(f"Searching on {workers} {device} worker{'s' if workers > 1 else ''}.")
    return LocalPool(workers, device)


def _open_holdout(study: StoredStudy, cohort: Cohort, machine: Machine) -> Look | None:
    patients = holdout_patients(study.plan, cohort)
    try:
        with encoding_on(machine.encoding_cluster, machine.device) as encoding:
            look = take_look(
                study, "holdout", patients, again=False, device=machine.own_device, notes={}, encoding=encoding
            )
    except AlreadyScored:
        console.say("Another study has meanwhile scored these patients, so this run leaves the hold-out alone.")
        return None
    amend_from_table(study, look, corrected_labels(study.plan, cohort))
    return look


def set_up(location: Location, name: str, options: RunOptions) -> tuple[OpenedStudy, OptunaStudy]:
    """A new study, or the stored one. All input is checked before anything is stored."""
    stored = find_study(Tracker(location), name) if location.has_store else None
    config = config_of(options, stored.plan.own_model if stored else None)
    opened = resumed_study(stored, options, config) if stored else new_study(location, name, options, config)
    trials = open_optuna_study(opened.study, storage_url(options.storage))
    opened.study.remember(opened.request)
    opened.decision_options.remember(opened.study)
    plan = opened.study.plan
    table = SplitCohort(opened.cohort, {patient.id: patient.fold for patient in plan.patients}).table()
    console.say(f"{table}\nThe study uses {describe_view(plan.view)}." if plan.view else table)
    return opened, trials


def config_of(options: RunOptions, stored: OwnModel | None) -> Config:
    typed = read_own_model(options.own_model) if options.own_model else None
    model = typed or stored
    defaults = keywords_of(model) if options.config and model else {}
    config = read_config(options.config, defaults) if options.config else Config()
    if typed is None:
        return config
    named = {name: defaults[name] for name in config.space if name in defaults}
    plain = {name: value if isinstance(value, int | float | str) else None for name, value in named.items()}
    return replace(config, own_model=replace(typed, keywords=plain))
