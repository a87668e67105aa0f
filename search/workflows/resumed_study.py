"""Resuming a stored study, if nothing that matters differs."""

from dataclasses import replace
from typing import Any

from raamil.cohort.patients import Reading
from raamil.errors import listed, refuse_errors
from raamil.features.catalogue import LUNIT_DINO
from raamil.features.tokeniser import AnyEncoder, Tokeniser
from raamil.features.view import DEFAULT_MPP, View
from raamil.nn.settings import model_for
from search import console
from search.command_text import flag
from search.holdout.record import SMOKE_TEST_TRIALS, Record
from search.redaction import redacted
from search.study.choices import DecisionOptions
from search.study.config import Config
from search.study.differences import changed_settings, data_differences, option_differences, refuse, stored_flags
from search.study.options import RunOptions
from search.study.plan import Plan
from search.study.space import describe
from search.study.stored import LatestRequest, StoredStudy
from search.workflows.check_cohort import fresh_test_hint, marks_of
from search.workflows.choose_view import foreign_encoder
from search.workflows.opened_study import OpenedStudy, named_encoder, requested_encoder
from search.workflows.study_cohort import cohort_of, reading_of


def resumed_study(study: StoredStudy, options: RunOptions, config: Config) -> OpenedStudy:
    plan = study.plan
    request = _request(study, options, config)
    reading = reading_of(request)
    changes = config.space | options.given_settings()
    cohort = cohort_of(study, request, options.subgroups or ())
    record = Record.read(study.tracker)
    for warning in (*cohort.warnings, *fresh_test_hint(record.recognised(cohort), reading, record)):
        console.warn(warning)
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
    if request.trials >= SMOKE_TEST_TRIALS and neutral.issuperset(taken):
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
