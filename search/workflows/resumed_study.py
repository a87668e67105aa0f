"""Resuming a stored study, if nothing that matters differs."""

from dataclasses import replace
from typing import Any

from raamil.cohort.patients import Reading
from raamil.errors import listed, refuse_errors
from raamil.features.tokeniser import AnyEncoder, Tokeniser
from raamil.features.view import View
from raamil.nn.settings import model_for
from search import console
from search.holdout.record import SMOKE_TEST_TRIALS, Record
from search.study.choices import DecisionOptions
from search.study.config import Config
from search.study.differences import data_differences, refuse, setting_differences
from search.study.inheritance import in_words, inherited, shapes_the_model
from search.study.options import RunOptions
from search.study.plan import Plan
from search.study.stored import LatestRequest, StoredStudy
from search.workflows.check_cohort import fresh_test_hint, marks_of
from search.workflows.choose_view import foreign_encoder
from search.workflows.opened_study import OpenedStudy, named_encoder, requested_encoder
from search.workflows.study_cohort import cohort_of, reading_of


def resumed_study(study: StoredStudy, options: RunOptions, config: Config) -> OpenedStudy:
    plan, request = study.plan, _request(study, options, config)
    reading, changes = reading_of(request), config.space | options.given_settings()
    cohort = cohort_of(study, request, options.subgroups or ())
    record = Record.read(study.tracker)
    for warning in (*cohort.warnings, *fresh_test_hint(record.recognised(cohort), reading, record)):
        console.warn(warning)
    refuse_errors(cohort.errors)
    refuse(study, data_differences(plan, cohort) + setting_differences(plan, changes, options), request, options)
    if (
        config.own
        and plan.own_model
        and (config.own.name, config.own.source) != (plan.own_model.name, plan.own_model.source)
    ):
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
    taken = {} if plan.synthetic else inherited(plan, request, typed, _usual(plan, encoder))
    if taken:
        console.say(f"Inherited from the stored study: {in_words(taken)}.")
    if request.trials >= SMOKE_TEST_TRIALS and not shapes_the_model(taken):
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
    )


def _reading(options: RunOptions, stored: Reading) -> Reading:
    """The cohort is read as before, except where the options say otherwise."""
    given = options.given_for_cohort()
    if options.folders and stored.labels and stored.labels.is_relative_to(stored.data):
        given.setdefault("labels", options.folders[0] / stored.labels.relative_to(stored.data))
    return replace(stored, **given)


def _usual(plan: Plan, encoder: AnyEncoder) -> dict[str, Any]:
    """What a study of this cohort has without being asked."""
    usual: dict[str, Any] = {} if encoder.placed else {"model": model_for(placed=False)}
    return usual | ({"tile": encoder.input_size[1]} if "mpp" in plan.view else {})
