"""From ``run``'s options to a study: a new one, or the stored one if nothing that matters differs."""

from dataclasses import replace

from raamil.cohort import demo
from raamil.cohort.patients import Cohort, Source
from raamil.errors import InputError, refuse_errors
from raamil.features.catalogue import DINOV2_SMALL, LUNIT_DINO, EncoderRow
from raamil.features.encoder import Encoder
from raamil.features.pretrained import describe, load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View, describe_view
from search import console
from search.command_text import command
from search.holdout.record import Record, record_split
from search.stores.locations import Location, storage_url
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import Tracker
from search.study.choices import Choices
from search.study.config import Config, read_config
from search.study.differences import data_differences, refuse, setting_differences
from search.study.former_bags import as_stored
from search.study.options import DEFAULT_TRIALS, RunOptions
from search.study.plan import Member, Plan
from search.study.presets import PAPER, PRESETS
from search.study.space import Space, build_space
from search.study.stored import Request, StoredStudy, create_study, find_experiment, find_study
from search.tuning.optuna_store import OptunaStudy, open_optuna_study
from search.tuning.scout import Scouting, scales, scout
from search.workflows.check_cohort import fresh_test_hint, read_cohort, with_split
from search.workflows.choose_view import asked_view, fitted_view, foreign_encoder, settings_for_encoder, view_warnings


def set_up(
    location: Location, name: str, options: RunOptions, device: str
) -> tuple[StoredStudy, OptunaStudy, Cohort, Tokeniser]:
    """Check all the input before anything is stored. The scout encodes on ``device``."""
    config = read_config(options.config) if options.config else Config()
    changes = config.space | options.given_settings()
    tracker = Tracker(location) if location.has_store else None
    study = find_study(tracker, name) if tracker else None
    request = _request(options, config, study.request if study else None)
    if study and request.trials < study.trials_started:
        console.say(f"The study is past {request.trials} trials already, so its total stays {study.request.trials}.")
        request = replace(request, trials=study.request.trials)

    if request.source is None:
        console.say("No --data was given, so this study uses a synthetic demo cohort of drawn cells.")
    source = request.source or Source(demo.demo_cohort())
    split_seed = study.plan.split_seed if study else options.split_seed or 0
    cohort = as_stored(study.plan, read_cohort(source)) if study else read_cohort(source)
    record = Record.read(tracker) if tracker else None
    split = with_split(cohort, split_seed, record, study.plan.folds_by if study else options.folds_by)
    for warning in (*split.cohort.warnings, *fresh_test_hint(split.cohort, source, record)):
        console.warn(warning)
    refuse_errors((cohort if study else split.cohort).errors)
    if study:
        differences = data_differences(study.plan, cohort) + setting_differences(study.plan, changes, options)
        refuse(study, differences, request, options)

    places = {member.id: member.fold for member in study.plan.members} if study else split.places
    labels = [patient.label for patient in cohort.patients if places[patient.id] is not None]
    choices = (Choices.of(study) if study else Choices()).updated(options, cohort, labels)

    encoder = foreign_encoder(cohort, options) if source.features else _encoder(request)
    if study is None:
        defaults = {"max_epochs": demo.MAX_EPOCHS} if request.source is None else {}
        space = build_space(defaults | settings_for_encoder(encoder, PRESETS[options.preset or PAPER], changes))
        asked = asked_view(encoder, cohort, space, options)
        study = _create(tracker or Tracker(location), name, cohort, asked, space, request, options, device)
    elif encoder.fingerprint != study.plan.encoder_hash:
        refuse(study, [f"the encoder {encoder.name} has other weights than its {study.plan.encoder}"], request, options)
    trials = open_optuna_study(study, storage_url(options.storage))
    study.remember(request)
    choices.remember(study)
    console.say(replace(split, places={member.id: member.fold for member in study.plan.members}).table())
    tokeniser = Tokeniser(encoder, View.from_changes(study.plan.view))
    if study.plan.view:
        console.say(f"The study uses {describe_view(study.plan.view)}.")
    for warning in view_warnings(tokeniser, cohort, scouted=bool(study.plan.scout)):
        console.warn(warning)
    return study, trials, cohort, tokeniser


def _encoder(request: Request) -> Encoder:
    wanted = request.encoder
    encoder = load_encoder(wanted if isinstance(wanted, str) else EncoderRow(**wanted), request.weights)
    console.say(describe(encoder.spec))
    return encoder


def _request(options: RunOptions, config: Config, stored: Request | None) -> Request:
    source = _source(options, stored.source if stored else None)
    if config.encoder and (options.encoder or options.features):
        other = "--encoder" if options.encoder else "--features"
        raise InputError(f"{options.config} has an [encoder] table, and {other} is given too. Leave one of them out.")
    named = config.encoder.model_dump(mode="json") if config.encoder else options.encoder
    weights = options.weights or config.weights
    if stored is None:
        usual = DINOV2_SMALL if source is None else LUNIT_DINO
        encoder = "" if options.features else named or usual.name
        return Request(options.trials or DEFAULT_TRIALS, options.no_holdout, source, encoder, weights)
    encoder = named or stored.encoder
    weights = weights or (stored.weights if encoder == stored.encoder else None)
    return Request(options.trials or stored.trials, options.no_holdout or stored.no_holdout, source, encoder, weights)


def _source(options: RunOptions, stored: Source | None) -> Source | None:
    """A stored study's cohort is read as before, except where the options say otherwise."""
    if stored is None:
        return options.source()
    given = options.given_for_cohort()
    if options.folder and stored.labels and stored.labels.is_relative_to(stored.data):
        given.setdefault("labels", options.folder / stored.labels.relative_to(stored.data))
    return replace(stored, **given)


def _create(
    tracker: Tracker,
    name: str,
    cohort: Cohort,
    asked: Tokeniser,
    space: Space,
    request: Request,
    options: RunOptions,
    device: str,
) -> StoredStudy:
    experiment = find_experiment(tracker, name) or tracker.create_experiment(name)

    def draw(record: Record) -> Plan:
        split = with_split(cohort, options.split_seed or 0, record, options.folds_by)
        refuse_errors(split.cohort.errors)
        patients = split.cohort.patients
        development = [patient for patient in cohort.patients if split.places[patient.id] is not None]
        return Plan(
            name=name,
            id=experiment.tags[OWN_EXPERIMENT],
            synthetic=request.source is None,
            classes=cohort.classes,
            members=[Member(p.id, p.label, p.site, split.places[p.id], p.keys, p.marks) for p in patients],
            warnings=split.cohort.warnings,
            encoder=asked.encoder.name,
            encoder_hash=asked.encoder.fingerprint,
            encoder_licence=asked.encoder.licence,
            space=space,
            seed=options.seed or 0,
            split_seed=options.split_seed or 0,
            prune=not options.no_prune,
            view=fitted_view(asked, options.stain, cohort, development).view.changes(),
            preset=options.preset or PAPER,
            folds_by=options.folds_by,
        )

    plan = record_split(tracker, cohort.patients, draw)
    scouting = _scouted(plan, Tokeniser(asked.encoder, View.from_changes(plan.view)), cohort, options, device)
    plan = replace(
        plan,
        view=scouting.chosen.view.changes(),
        warnings=(*plan.warnings, *view_warnings(scouting.chosen, cohort, scouted=bool(scouting.table))),
        scout=scouting.table,
        scout_optimism=scouting.optimism,
    )
    return create_study(tracker, experiment, plan, request, command("run", options.given()), scouting.files())


def _scouted(plan: Plan, fitted: Tokeniser, cohort: Cohort, options: RunOptions, device: str) -> Scouting:
    if not PRESETS[plan.preset].adapts:
        return Scouting(fitted)
    development = plan.development_of(cohort)
    candidates = scales(fitted, development, tile_given=bool(options.tile), mpp_given=bool(options.mpp))
    return scout(plan, candidates, development, device)
