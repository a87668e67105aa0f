"""Registering a study's winner as a model version, and making that the champion."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from raamil import formats
from raamil.decisions import DecisionRules, Readings
from raamil.devices import choose_device, release_memory
from raamil.ensemble import Ensemble
from raamil.errors import BagTooLarge, listed
from raamil.files import fingerprint
from raamil.members.case import Case, mean_token, token_count
from search import console
from search.models.cv_summary import Summary
from search.models.packaging import prove_model, write_model
from search.models.registry import ALIAS, OWNER, RULES, SUMMARY, VersionRules, model_name, rules_of, versions_of
from search.models.summarising import Winner
from search.stores.tracking import checksum
from search.study.choices import DecisionOptions
from search.study.options import Machine
from search.study.stored import StoredStudy
from search.tuning.encoding import encoding_on
from search.tuning.jobs import Jobs


def promote(
    study: StoredStudy, winner: Winner, jobs: Jobs, summary: Summary, machine: Machine, *, holdout_opened: bool
) -> None:
    """Register the winner's own checkpoints with the study's choices, unless that was done before."""
    client, name, choices = study.tracker.client, model_name(study.plan.name), DecisionOptions.of(study)
    of_winner = [version for version in versions_of(study) if version.tags["trial"] == str(winner.trial.number)]
    version = next((each for each in of_winner if rules_of(each).serve(choices)), None)
    # A version that differs from an earlier one only in its class order chooses nothing anew.
    alike = [rules for rules in map(rules_of, of_winner) if rules.calibration and rules.target == choices.target]
    afterwards = holdout_opened and all(rules.chosen_afterwards for rules in alike)
    version = version or _register(study, winner, jobs, machine, choices, afterwards)
    client.set_model_version_tag(name, version.version, SUMMARY, formats.dump("summary", summary))
    client.set_registered_model_alias(name, ALIAS, version.version)  # Last: it is the champion from here on.


def _register(
    study: StoredStudy, winner: Winner, jobs: Jobs, machine: Machine, choices: DecisionOptions, afterwards: bool
) -> ModelVersion:
    console.say(f"Registering trial {winner.trial.number}, and trying it in a fresh process.")
    plan, tracker, name = study.plan, study.tracker, model_name(study.plan.name)
    ensemble, rules = whole_model(study, winner, jobs, machine)
    rules = replace(rules, chosen_afterwards=afterwards)
    metadata = {
        "study": plan.name,
        "study_id": plan.id,
        "trial": winner.trial.number,
        "classes": list(plan.classes),
        "class_order": list(choices.class_order),
        "chosen_afterwards": afterwards,
        "encoder": plan.encoder,
        "encoder_licence": plan.encoder_licence,
        "synthetic": plan.synthetic,
        "habits": study.request.habits,
    }
    chosen = [choices.target and asdict(choices.target), choices.class_order, *choices.horizons]
    folder = f"model-{fingerprint(chosen)[:8]}" if any(chosen) else "model"
    with TemporaryDirectory(prefix="raamil-") as scratch:
        write_model(ensemble, Path(scratch) / "model", metadata)
        tracker.put_folder(winner.trial.run, Path(scratch) / "model", folder)
    source = f"{winner.trial.run.info.artifact_uri}/{folder}"
    with tracker.downloaded(source) as stored:
        prove_model(stored, ensemble)
    with suppress(MlflowException):  # It exists. Any other failure shows in the next call.
        tracker.client.create_registered_model(name)
    tags = {
        OWNER: plan.id,
        "trial": str(winner.trial.number),
        RULES: formats.dump("version rules", rules, ensure_ascii=False),
    }
    tags |= {"chosen_afterwards": "true"} if afterwards else {}
    return tracker.client.create_model_version(name, source, winner.trial.run.info.run_id, tags)


def whole_model(study: StoredStudy, winner: Winner, jobs: Jobs, machine: Machine) -> tuple[Ensemble, VersionRules]:
    """The winner, with the rules that its development patients give."""
    plan = study.plan
    choices = DecisionOptions.of(study)
    readings = _development_readings(winner, jobs, machine)
    decisions = DecisionRules.fit(plan.outcome, jobs.truth, readings, choices.target, choices.horizons)
    read_whole = ""
    if jobs.tokeniser.view.max_tiles:
        content = plan.outcome.table(plan.development, readings.out_of_fold, {"fold": jobs.folds.tolist()}).to_csv()
        read_whole = f"read_whole/{checksum(content)[:8]}.csv"
        study.tracker.put(winner.trial.run, {read_whole: content})
    ensemble = Ensemble(
        jobs.tokeniser,
        winner.trial.settings,
        plan.outcome,
        winner.checkpoints,
        decisions,
        winner.blend,
        plan.covariates.with_ranges([patient.covariates for patient in plan.development]),
    )
    point = decisions.operating_point
    return ensemble, VersionRules(
        decisions.calibration, point, choices.class_order, False, read_whole, choices.horizons
    )


def _development_readings(winner: Winner, jobs: Jobs, machine: Machine) -> Readings:
    if jobs.tokeniser.view.max_tiles:
        return _read_whole(winner, jobs, machine)
    mean_tokens = np.array([case.derived(mean_token) for case in jobs.cases])
    token_counts = np.array([case.derived(token_count) for case in jobs.cases])
    return Readings(winner.out_of_fold, mean_tokens, token_counts, jobs.folds)


def _read_whole(winner: Winner, jobs: Jobs, machine: Machine) -> Readings:
    """A patient's highest score rises with their tiles, so a threshold that suits samples would refer too many.

    The whole bags are not cached: bounding the cache is one reason to sample.
    """
    console.say("New patients are read whole, so the development patients are now read whole to fit the decisions.")
    device = choose_device(machine.own_device)
    jobs.tokeniser.encoder.to(device)
    model = Ensemble(jobs.tokeniser, winner.trial.settings, jobs.plan.outcome, winner.checkpoints, blend=winner.blend)
    rows, too_large = [], []
    with (
        encoding_on(machine.encoding_cluster, machine.device) as encoding,
        console.progress("Reading patients whole") as progress,
    ):
        for patient, sample, fold in zip(jobs.plan.development, jobs.cases, jobs.folds.tolist(), strict=True):
            whole = Case.of_sources(model.tokeniser, sample.sources, sample.clinical, encoding)
            try:
                rows.append(_row(model, whole, fold))
            except BagTooLarge:  # A new patient of that size can only be sampled too.
                rows.append(_row(model, sample, fold))
                too_large.append(patient.id)
            progress(len(rows), len(jobs.cases))
    jobs.tokeniser.encoder.to(torch.device("cpu"))
    release_memory(device)
    if too_large:
        console.warn(f"These patients are too large to be read whole, so their samples count: {listed(too_large)}.")
    out_of_fold, mean_tokens, token_counts = map(np.array, zip(*rows, strict=True))
    return Readings(out_of_fold, mean_tokens, token_counts, jobs.folds)


def _row(model: Ensemble, case: Case, fold: int) -> tuple[np.ndarray, np.ndarray, int]:
    return model.judge(case, fold).output, case.derived(mean_token), case.derived(token_count)
