"""Resuming a stored study, if nothing that matters differs."""

import itertools
from dataclasses import replace
from typing import Any

from raamil.cohort.covariates import covariate_values
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Reading
from raamil.errors import InputError, listed, refuse_errors
from raamil.features.catalogue import LUNIT_DINO
from raamil.features.tokeniser import AnyEncoder, Tokeniser
from raamil.features.view import DEFAULT_MPP, View
from raamil.nn.settings import SETTINGS, TrainingSettings, model_for
from search import console
from search.command_text import command, flag, is_set
from search.holdout.record import Record
from search.redaction import redacted
from search.study.choices import DecisionOptions
from search.study.config import Config
from search.study.options import DEFAULT_TRIALS, RunOptions, options_of
from search.study.plan import Plan
from search.study.presets import PRESETS
from search.study.space import Space, build_space, describe, searched
from search.study.stored import LatestRequest, StoredStudy
from search.workflows.check_cohort import fresh_test_hint, marks_of
from search.workflows.opened_study import (
    OpenedStudy,
    cohort_of,
    foreign_encoder,
    named_encoder,
    reading_of,
    requested_encoder,
)


def resumed_study(study: StoredStudy, options: RunOptions, config: Config) -> OpenedStudy:
    plan = study.plan
    request = _request(study, options, config)
    reading = reading_of(request)
    if reading.outcome.kind != plan.outcome.kind:
        refuse(study, [f"--{reading.outcome.kind} asks for another kind of outcome"], request, options)
    plan.outcome.require_meaning(options.given(), flag)
    plan.outcome.require_meaning(config.space)
    changes = config.space | options.given_settings()
    cohort = cohort_of(study, request, options.subgroups or ())
    record = Record.read(study.tracker)
    console.warn(*cohort.warnings, *fresh_test_hint(record.recognised(cohort), reading, record))
    refuse_errors(cohort.errors)
    refuse(study, data_differences(plan, cohort) + option_differences(plan, changes, options), request, options)
    now = config.own_model
    then = plan.own_model
    if now and then and (now.name, now.source) != (then.name, then.source):
        refuse(study, [f"the code of {options.model} is not that which it stored"], request, options)
    labels = [patient.label for patient in plan.development]
    decision_options = DecisionOptions.of(study).updated(options, cohort, labels)
    if options.annotations:
        marks = marks_of(cohort, options, decision_options.target).by_patient
        if changed := [one.id for one in plan.patients if list(one.marks) != list(marks.get(one.id, ()))]:
            refuse(study, [f"the patients {listed(changed)} have other marks"], request, options)
    encoder = foreign_encoder(cohort) if reading.features else requested_encoder(request)
    if encoder.fingerprint != plan.encoder_hash:
        refuse(study, [f"the encoder {encoder.name} has other weights than its {plan.encoder}"], request, options)

    typed = {*options.given(), *changes, *(("encoder", "weights") if config.encoder else ())}
    taken = {} if request.reading is None else _inherited(plan, request, encoder, typed)
    if taken:
        console.say(
            f"Inherited from the stored study: {'; '.join(_in_words(name, value) for name, value in taken.items())}."
        )
    neutral = {name for name, declared in RunOptions.declared().items() if not declared.shapes_model}
    if not request.is_smoke_test and neutral.issuperset(taken):
        request = replace(request, from_smoke_test=False)
    return OpenedStudy(study, request, decision_options, cohort, Tokeniser(encoder, View.from_changes(plan.view)))


def _request(study: StoredStudy, options: RunOptions, config: Config) -> LatestRequest:
    stored = study.request
    trials = options.trials or stored.trials
    if trials < study.trials_started:
        console.say(f"The study is past {trials} trials already, so its total stays {stored.trials}.")
        trials = stored.trials
    encoder = named_encoder(options, config) or stored.encoder
    return replace(
        stored,
        trials=trials,
        until_no_gain=stored.until_no_gain and trials == stored.trials,
        no_holdout=options.no_holdout or stored.no_holdout,
        reading=_reading(options, stored.reading) if stored.reading else options.reading(),
        encoder=encoder,
        weights=options.weights or config.weights or (stored.weights if encoder == stored.encoder else None),
        storage=redacted(options.storage) if options.storage else stored.storage,
    )


def _reading(options: RunOptions, stored: Reading) -> Reading:
    """The cohort is read as before, except where the options say otherwise."""
    given = options.given_for_cohort()
    if options.folders and stored.labels and stored.labels.is_relative_to(stored.data):
        given.setdefault("labels", options.folders[0] / stored.labels.relative_to(stored.data))
    return replace(stored, **given)


def _inherited(plan: Plan, request: LatestRequest, encoder: AnyEncoder, typed: set[str]) -> dict[str, Any]:
    """The study's options and settings that were not typed, and that a new study of its cohort would not have."""
    usual: dict[str, Any] = {"encoder": LUNIT_DINO.name, "mpp": DEFAULT_MPP}
    if not encoder.placed:
        usual["model"] = model_for(placed=False)
    if "mpp" in plan.view:
        usual["tile"] = encoder.input_size[1]
    stored = stored_flags(plan, request) | changed_settings(plan)
    stored.pop("config", None)  # Its settings are named one by one.
    return {name: value for name, value in stored.items() if name not in typed and value != usual.get(name)}


def _in_words(name: str, value: Any) -> str:
    if name == "encoder" and isinstance(value, dict):
        return f"the [encoder] table of {value['name']}"
    is_searched = isinstance(value, list | dict)
    if name not in RunOptions.declared() or is_searched:
        return f"{name} = {describe(value)} in --config"
    return flag(name) if value is True else f"{flag(name)} {describe(value)}"


def data_differences(plan: Plan, cohort: Cohort) -> list[str]:
    then = {patient.id: patient for patient in plan.patients}
    now = {patient.id: patient for patient in cohort.patients}
    both = [(then[name], now[name]) for name in now if name in then]
    covariates = covariate_values(cohort.patients, plan.covariates)
    kinds = {
        "new patients": [name for name in now if name not in then],
        "patients who are gone, or whose diagnosis was withdrawn": [name for name in then if name not in now],
        # No trial saw a hold-out label, so its correction amends a look, and leaves the study as it is.
        "other labels": [
            m.id for m, p in both if m.label != p.label and (m.fold is not None or not plan.outcome.spelling(p.label))
        ],
        "other images": [m.id for m, p in both if tuple(m.keys) != p.keys],
        "other pixel sizes or coordinates": [
            m.id for m, p in both if tuple(m.keys) == p.keys and tuple(m.token_keys) != p.token_keys
        ],
        "patients who may be one person, and whom its split parts": [
            name for names in cohort.linked if len({then[n].fold for n in names if n in then}) > 1 for name in names
        ],
        "other covariates": [m.id for m, p in both if m.fold is not None and m.covariates != covariates[m.id]],
        "another split or fold": [
            m.id
            for m, p in both
            if p.fold not in (None, m.fold) or p.side not in (None, HOLDOUT if m.fold is None else DEVELOPMENT)
        ],
    }
    return [f"the data has {kind}: {listed(names)}" for kind, names in kinds.items() if names]


def option_differences(plan: Plan, changes: Space, options: RunOptions) -> list[str]:
    """``changes`` are the training settings that the command gives, by flags or in ``--config``."""
    then = dict.fromkeys(changes) | plan.space
    now = build_space(plan.space | changes)
    found = [_difference(name, now[name], then[name]) for name in now if name in then and now[name] != then[name]]
    stored = plan.compared_options
    for name, value in options.given().items():
        if name in stored and value not in (stored[name], ""):
            found.append(_difference(name, value, stored[name] if is_set(stored[name]) else None))
    return found


def _difference(name: str, now: Any, then: Any) -> str:
    if name == "no_prune":
        return "pruning is False, and was True"
    return f"{name} is {describe(now)}, and was {'not given' if then is None else describe(then)}"


def changed_settings(plan: Plan) -> Space:
    """The training settings in which a study differs from its preset."""
    preset = PRESETS[plan.options.preset]
    defaults = build_space(preset.space | dict(plan.outcome.settings) | {"model": plan.space["model"]})
    defaults["model"] = preset.space.get("model", TrainingSettings.model)
    if plan.own_model:
        defaults |= {name: plan.space[name] for name in ("model", "token_share")}
    if preset.adapts and "layer" in searched(plan.space):
        defaults["layer"] = plan.space["layer"]
    return {name: value for name, value in plan.space.items() if value != defaults.get(name)}


def stored_flags(plan: Plan, request: LatestRequest) -> dict[str, Any]:
    """The options that a study has away from their defaults, apart from its training settings and its cohort."""
    declared = plan.options.declared()
    changed = {name: value for name, value in plan.options.given().items() if value != declared[name].default}
    flags = {name: value for name, value in changed.items() if name not in SETTINGS}
    flags |= {"model": plan.options.own_model, "encoder": request.encoder, "weights": request.weights}
    return {name: value for name, value in flags.items() if value}


def refuse(study: StoredStudy, differences: list[str], request: LatestRequest, options: RunOptions) -> None:
    """If there are differences, raise them with a command for a new study that keeps the stored one's flags."""
    if not differences:
        return
    plan = study.plan
    names = (f"{plan.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if study.tracker.client.get_experiment_by_name(name) is None)

    changed = changed_settings(plan)
    as_flags = (changed.keys() & RunOptions.declared().keys()) - searched(plan.space).keys()
    config = plan.options.config if plan.options.config and plan.options.config.is_file() else None
    # Left out, --split-seed or --no-holdout would cost the user their hold-out.
    stored = {
        **(options_of(request.reading) if request.reading else {}),
        **stored_flags(plan, request),
        **DecisionOptions.of(study).options,
        **{name: value for name, value in changed.items() if name in as_flags and not options.config},
        "config": config,
        "encoder": isinstance(request.encoder, str) and request.encoder,
        "storage": request.storage,
        "trials": request.trials != DEFAULT_TRIALS and not request.until_no_gain and request.trials,
        "no_holdout": request.no_holdout,
    }
    given = {name: value for name, value in options.given().items() if name != "study"}
    if options.folders:  # It may have been typed as --data for a study of --features.
        given = {name: value for name, value in given.items() if name not in ("data", "features")}
    relied_on = {name: value for name, value in stored.items() if value and name not in given}
    new_study = command("run", given | relied_on | {"study": free})
    lacks_config = changed.keys() - as_flags and not (options.config or config)
    raise InputError(
        f'the study "{plan.name}" exists, and this command differs from it:\n'
        + "".join(f"- {difference}\n" for difference in differences)
        + f"Its trials would not be comparable. Start a new study{', adding its --config' if lacks_config else ''}:\n"
        + f"  {new_study}"
    )
