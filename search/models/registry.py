"""The registered model: a version for each winner, operating point and class order; and the alias ``champion``."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.errors import InputError
from raamil.files import fingerprint
from raamil.stats.decisions import DecisionRules
from search import console
from search.command_text import command
from search.models.cv_summary import Summary
from search.models.packaging import prove_model, write_model
from search.models.rules import VersionRules
from search.study.choices import DecisionOptions
from search.study.stored import StoredStudy
from search.tuning.fold_runs import WEIGHTS, Jobs
from search.tuning.trials import Trial, out_of_fold

ALIAS = "champion"
_SUMMARY, _RULES, _OWNER = "raamil.summary", "raamil.rules", "raamil.study_id"


@dataclass(frozen=True)
class Champion:
    version: int
    summary: Summary
    description: str
    rules: VersionRules


def model_name(study: str) -> str:
    """``raamil-<study>``. Characters that a model URI or a filter would trip on give way to a short hash."""
    plain = re.sub(r"[^\w .()+,=-]", "-", study).strip()
    return f"raamil-{study}" if plain == study else f"raamil-{plain}-{fingerprint(study)[:6]}"


def model_uri(study: str, version: int | None = None) -> str:
    return f"models:/{model_name(study)}{f'@{ALIAS}' if version is None else f'/{version}'}"


def _versions(study: StoredStudy) -> list[ModelVersion]:
    found = study.tracker.client.search_model_versions(f"name = '{model_name(study.plan.name)}'")
    return [version for version in found if version.tags.get(_OWNER) == study.plan.id]


def find_champion(study: StoredStudy, number: int | None = None) -> Champion | None:
    """The version that has the alias, or with ``number``, one that had it."""
    if not (versions := _versions(study)):
        return None
    number = number or study.tracker.client.get_registered_model(versions[0].name).aliases.get(ALIAS)
    for version in versions:
        if str(version.version) == str(number) and _SUMMARY in version.tags:
            summary = Summary.from_json(version.tags[_SUMMARY])
            return Champion(int(version.version), summary, version.description or "", _rules(version))
    return None


def find_version(study: StoredStudy, trial: int, target: object) -> int | None:
    """The latest version of a trial with this operating point. Versions that share both decide alike."""
    alike = [v for v in _versions(study) if v.tags["trial"] == str(trial) and _rules(v).target == target]
    return max((int(version.version) for version in alike if _SUMMARY in version.tags), default=None)


def require_champion(study: StoredStudy, number: int | None = None) -> Champion:
    if champion := find_champion(study, number):
        return champion
    raise InputError(f'The study "{study.plan.name}" has no champion yet. Finish it with {command("run")} first.')


def promote(study: StoredStudy, winner: Trial, jobs: Jobs, summary: Summary, *, holdout_opened: bool) -> None:
    """Register the winner's own checkpoints with the study's choices, unless that was done before."""
    client, name, choices = study.tracker.client, model_name(study.plan.name), DecisionOptions.of(study)
    of_winner = [version for version in _versions(study) if version.tags["trial"] == str(winner.number)]
    version = next((each for each in of_winner if _rules(each).serve(choices)), None)
    # A version that differs from an earlier one only in its class order chooses nothing anew.
    alike = [rules for rules in map(_rules, of_winner) if rules.calibration and rules.target == choices.target]
    afterwards = holdout_opened and all(rules.chosen_afterwards for rules in alike)
    version = version or _register(study, winner, jobs, choices, afterwards)
    client.set_model_version_tag(name, version.version, _SUMMARY, summary.to_json())
    client.set_registered_model_alias(name, ALIAS, version.version)  # Last: it is the champion from here on.


def describe_champion(study: StoredStudy, champion: Champion, card: str) -> None:
    if card != champion.description:
        name = model_name(study.plan.name)
        study.tracker.client.update_registered_model(name, card)
        study.tracker.client.update_model_version(name, str(champion.version), card)


def _register(
    study: StoredStudy, winner: Trial, jobs: Jobs, choices: DecisionOptions, afterwards: bool
) -> ModelVersion:
    console.say(f"Registering trial {winner.number}, and trying it in a fresh process.")
    plan, tracker, name = study.plan, study.tracker, model_name(study.plan.name)
    checkpoints = [winner.folds[fold].read(WEIGHTS) for fold in range(FOLDS)]
    probabilities = out_of_fold(plan, winner).probabilities
    decisions = DecisionRules.fit(plan.classes, jobs.truth, probabilities, jobs.mean_tokens, jobs.folds, choices.target)
    ensemble = Ensemble(jobs.tokeniser, winner.settings, plan.classes, checkpoints, decisions)
    metadata = {
        "study": plan.name,
        "study_id": plan.id,
        "trial": winner.number,
        "classes": list(plan.classes),
        "class_order": list(choices.class_order),
        "chosen_afterwards": afterwards,
        "encoder": plan.encoder,
        "encoder_licence": plan.encoder_licence,
        "synthetic": plan.synthetic,
        "habits": study.request.habits,
    }
    chosen = [choices.target and asdict(choices.target), choices.class_order]
    folder = f"model-{fingerprint(chosen)[:8]}" if any(chosen) else "model"
    with TemporaryDirectory(prefix="raamil-") as scratch:
        write_model(ensemble, Path(scratch) / "model", metadata)
        tracker.put_folder(winner.run, Path(scratch) / "model", folder)
    source = f"{winner.run.info.artifact_uri}/{folder}"
    with tracker.downloaded(source) as stored:
        prove_model(stored, ensemble)
    with suppress(MlflowException):  # It exists. Any other failure shows in the next call.
        tracker.client.create_registered_model(name)
    rules = VersionRules(decisions.calibration, decisions.operating_point, choices.class_order, afterwards)
    tags = {_OWNER: plan.id, "trial": str(winner.number), _RULES: rules.to_json()}
    tags |= {"chosen_afterwards": "true"} if afterwards else {}
    return tracker.client.create_model_version(name, source, winner.run.info.run_id, tags)


def _rules(version: ModelVersion) -> VersionRules:
    return VersionRules.from_json(version.tags[_RULES]) if _RULES in version.tags else VersionRules()
