"""From ``search.run``'s flags to a study: a new one, or the stored one if nothing that matters differs."""

import argparse
import itertools
import shlex
import sys
from dataclasses import replace

from raamil import demo
from raamil.cohort import DEVELOPMENT, HOLDOUT, Cohort, Source
from raamil.encoder import Encoder
from raamil.errors import InputError, listed
from raamil.pretrained import DINOV2_SMALL, LUNIT_DINO, load_encoder
from search import console
from search.cli import SOURCE_FLAGS, source_of
from search.holdout import Record, record_split
from search.intake import fresh_test_hint, read_cohort, refuse_errors, source_flags, with_split
from search.optuna_store import OptunaStudy, open_optuna_study
from search.plan import Member, Plan
from search.redaction import redacted
from search.space import Space, build_space, describe, read_config
from search.sqlite_stores import OWN_EXPERIMENT
from search.study import Request, Study, create_study, find_experiment, find_study
from search.tracking import Tracker
from search.workspace import store_exists

DEFAULT_TRIALS = 50


def set_up(name: str, flags: argparse.Namespace) -> tuple[Study, OptunaStudy, Cohort, Encoder]:
    """Check all the input before anything is stored."""
    changes = read_config(flags.config) if flags.config else {}
    changes |= {key: value for key in ("model", "max_epochs", "patience") if (value := getattr(flags, key))}
    tracker = Tracker() if store_exists() else None
    study = find_study(tracker, name) if tracker else None
    request = _request(flags, study.request if study else None)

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
        _refuse(study, _data_differences(study.plan, cohort) + _setting_differences(study.plan, changes, flags), flags)

    encoder = load_encoder(request.encoder, request.weights)
    if study is None:
        defaults = {"max_epochs": demo.MAX_EPOCHS} if request.source is None else {}
        study = _create(tracker or Tracker(), name, cohort, encoder, build_space(defaults | changes), request, flags)
    elif encoder.fingerprint != study.plan.encoder_hash:
        _refuse(study, [f"the encoder: {request.encoder} has other weights than its {study.plan.encoder}"], flags)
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

    return create_study(tracker, experiment, record_split(tracker, draw), request, _command(sys.argv[1:]))


def _data_differences(plan: Plan, cohort: Cohort) -> list[str]:
    then, now = ({member.id: member for member in plan.members}, {patient.id: patient for patient in cohort.patients})
    both = [(then[name], now[name]) for name in now if name in then]
    kinds = {
        "new patients": [name for name in now if name not in then],
        "patients who are gone": [name for name in then if name not in now],
        "other labels": [m.id for m, p in both if m.label != p.label],
        "other images": [m.id for m, p in both if tuple(m.keys) != p.keys],
        "another split or fold": [
            m.id
            for m, p in both
            if p.fold not in (None, m.fold) or p.side not in (None, HOLDOUT if m.fold is None else DEVELOPMENT)
        ],
    }
    return [f"the data has {kind}: {listed(names)}" for kind, names in kinds.items() if names]


def _setting_differences(plan: Plan, changes: Space, flags: argparse.Namespace) -> list[str]:
    then = plan.space | {"seed": plan.seed, "split_seed": plan.split_seed, "pruning": plan.prune}
    now = build_space(plan.space | changes) | {"seed": flags.seed, "split_seed": flags.split_seed}
    now["pruning"] = False if flags.no_prune else None
    return [
        f"{name} is {describe(value)}, and was {describe(then[name])}"
        for name, value in now.items()
        if value is not None and name in then and value != then[name]
    ]


def _refuse(study: Study, differences: list[str], flags: argparse.Namespace) -> None:
    if not differences:
        return
    names = (f"{study.plan.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if study.tracker.client.get_experiment_by_name(name) is None)
    typed = sys.argv[1:]
    words = [w for before, w in itertools.pairwise(["", *typed]) if "--study" not in (before, w.partition("=")[0])]
    # A new study has no stored values, so the command spells out the inputs that this one took from them.
    request = _request(flags, study.request)
    inputs = [*(source_flags(request.source) if request.source else []), "--encoder", request.encoder]
    inputs += ["--weights", str(request.weights)] if request.weights else []
    for flag, value in zip(inputs[::2], inputs[1::2], strict=True):
        words += [flag, value] if getattr(flags, flag[2:].replace("-", "_")) is None else []
    raise InputError(
        f'the study "{study.plan.name}" exists, and this command differs from it:\n'
        + "".join(f"- {difference}\n" for difference in differences)
        + f"Its trials would not be comparable. To start a new study:\n  {_command([*words, '--study', free])}"
    )


def _command(words: list[str]) -> str:
    return f"python -m search.run {shlex.join(map(redacted, words))}".strip()
