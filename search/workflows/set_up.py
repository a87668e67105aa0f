"""From ``search.run``'s flags to a study: a new one, or the stored one if nothing that matters differs."""

import argparse
import sys
from dataclasses import replace

from raamil.cohort import demo
from raamil.cohort.patients import Cohort, Source
from raamil.errors import InputError
from raamil.features.encoder import Encoder
from raamil.features.pretrained import DINOV2_SMALL, LUNIT_DINO, load_encoder
from search import console
from search.cli.commands import SOURCE_FLAGS, source_of
from search.holdout.record import Record, record_split
from search.stores.locations import store_exists
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import Tracker
from search.study.differences import SETTING_FLAGS, command_line, data_differences, refuse, setting_differences
from search.study.plan import Member, Plan
from search.study.space import Space, build_space, read_config
from search.study.stored import DEFAULT_TRIALS, Request, Study, create_study, find_experiment, find_study
from search.tuning.optuna_store import OptunaStudy, open_optuna_study
from search.workflows.check_cohort import fresh_test_hint, read_cohort, refuse_errors, with_split


def set_up(name: str, flags: argparse.Namespace) -> tuple[Study, OptunaStudy, Cohort, Encoder]:
    """Check all the input before anything is stored."""
    changes = read_config(flags.config) if flags.config else {}
    changes |= {key: value for key in SETTING_FLAGS if (value := getattr(flags, key))}
    tracker = Tracker() if store_exists() else None
    study = find_study(tracker, name) if tracker else None
    request = _request(flags, study.request if study else None)
    if study and request.trials < study.trials_started:
        console.say(f"The study is past {request.trials} trials already, so its total stays {study.request.trials}.")
        request = replace(request, trials=study.request.trials)

    if request.source is None:
        console.say("No --data was given, so this study uses a synthetic demo cohort of drawn cells.")
    source = request.source or Source(demo.demo_cohort())
    split_seed = study.plan.split_seed if study else flags.split_seed or 0
    cohort, record = read_cohort(source), Record.read(tracker) if tracker else None
    intake = with_split(cohort, split_seed, record)
    for warning in (*intake.cohort.warnings, *fresh_test_hint(cohort, source, record)):
        console.warn(warning)
    refuse_errors((cohort if study else intake.cohort).errors)
    if study:
        differences = data_differences(study.plan, cohort) + setting_differences(study.plan, changes, flags)
        refuse(study, differences, request, flags)

    encoder = load_encoder(request.encoder, request.weights)
    if study is None:
        defaults = {"max_epochs": demo.MAX_EPOCHS} if request.source is None else {}
        study = _create(tracker or Tracker(), name, cohort, encoder, build_space(defaults | changes), request, flags)
    elif encoder.fingerprint != study.plan.encoder_hash:
        refuse(
            study, [f"the encoder {request.encoder} has other weights than its {study.plan.encoder}"], request, flags
        )
    trials = open_optuna_study(study, flags.storage)
    study.remember(request)
    console.say(replace(intake, places={member.id: member.fold for member in study.plan.members}).table())
    return study, trials, cohort, encoder


def _request(flags: argparse.Namespace, stored: Request | None) -> Request:
    given = {flag: value for flag in SOURCE_FLAGS if (value := getattr(flags, flag)) is not None}
    source = stored.source if stored else None
    if source is not None:
        if flags.data and source.labels and source.labels.is_relative_to(source.data):
            given.setdefault("labels", flags.data / source.labels.relative_to(source.data))
        source = replace(source, **given)
    elif flags.data:
        source = source_of(flags)
    elif given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} says how to read a cohort. Give --data too.")
    if stored is None:
        encoder = flags.encoder or (DINOV2_SMALL if source is None else LUNIT_DINO).name
        return Request(flags.trials or DEFAULT_TRIALS, flags.no_holdout, source, encoder, flags.weights)
    encoder = flags.encoder or stored.encoder
    weights = flags.weights or (stored.weights if encoder == stored.encoder else None)
    return Request(flags.trials or stored.trials, flags.no_holdout or stored.no_holdout, source, encoder, weights)


def _create(
    tracker: Tracker,
    name: str,
    cohort: Cohort,
    encoder: Encoder,
    space: Space,
    request: Request,
    flags: argparse.Namespace,
) -> Study:
    experiment = find_experiment(tracker, name) or tracker.create_experiment(name)

    def draw(record: Record) -> Plan:
        intake = with_split(cohort, flags.split_seed or 0, record)
        refuse_errors(intake.cohort.errors)
        return Plan(
            name=name,
            id=experiment.tags[OWN_EXPERIMENT],
            synthetic=request.source is None,
            classes=cohort.classes,
            members=[Member(p.id, p.label, p.site, intake.places[p.id], p.keys, p.marks) for p in cohort.patients],
            warnings=intake.cohort.warnings,
            encoder=encoder.spec.name,
            encoder_hash=encoder.fingerprint,
            encoder_licence=encoder.spec.licence,
            space=space,
            seed=flags.seed or 0,
            split_seed=flags.split_seed or 0,
            prune=not flags.no_prune,
        )

    return create_study(tracker, experiment, record_split(tracker, draw), request, command_line(sys.argv[1:]))
