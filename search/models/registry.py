"""The registered model: one version for each distinct winner, and the alias ``champion``."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.errors import InputError
from raamil.features.tokeniser import Tokeniser
from raamil.files import fingerprint
from search import console
from search.command_text import command
from search.models.cv_summary import MODEL_NAMES, Summary, interval
from search.models.packaging import prove_model, write_model
from search.study.plan import Plan
from search.study.stored import StoredStudy
from search.tuning.fold_runs import WEIGHTS
from search.tuning.trials import Trial

ALIAS = "champion"
_SUMMARY, _OWNER = "raamil.summary", "raamil.study_id"


@dataclass(frozen=True)
class Champion:
    version: int
    summary: Summary
    description: str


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
            return Champion(int(version.version), Summary.from_json(version.tags[_SUMMARY]), version.description or "")
    return None


def require_champion(study: StoredStudy, number: int | None = None) -> Champion:
    if champion := find_champion(study, number):
        return champion
    raise InputError(f'The study "{study.plan.name}" has no champion yet. Finish it with {command("run")} first.')


def promote(study: StoredStudy, winner: Trial, tokeniser: Tokeniser, summary: Summary) -> None:
    """Register the winner's own checkpoints, unless that was done before, and move the alias last."""
    client, name = study.tracker.client, model_name(study.plan.name)
    version = next((v for v in _versions(study) if v.tags["trial"] == str(winner.number)), None)
    version = version or _register(study, winner, tokeniser)
    description = _description(study.plan, winner, summary)
    client.update_model_version(name, version.version, description)
    client.set_model_version_tag(name, version.version, _SUMMARY, summary.to_json())
    client.update_registered_model(name, description)
    client.set_registered_model_alias(name, ALIAS, version.version)


def _register(study: StoredStudy, winner: Trial, tokeniser: Tokeniser) -> ModelVersion:
    console.say(f"Registering trial {winner.number}, and trying it in a fresh process.")
    plan, tracker, name = study.plan, study.tracker, model_name(study.plan.name)
    checkpoints = [winner.folds[fold].read(WEIGHTS) for fold in range(FOLDS)]
    ensemble = Ensemble(tokeniser, winner.settings, plan.classes, checkpoints)
    metadata = {
        "study": plan.name,
        "study_id": plan.id,
        "trial": winner.number,
        "classes": list(plan.classes),
        "encoder": plan.encoder,
        "encoder_licence": plan.encoder_licence,
        "synthetic": plan.synthetic,
    }
    with TemporaryDirectory(prefix="raamil-") as scratch:
        write_model(ensemble, Path(scratch) / "model", metadata)
        tracker.put_folder(winner.run, Path(scratch) / "model", "model")
    source = f"{winner.run.info.artifact_uri}/model"
    with tracker.downloaded(source) as stored:
        prove_model(stored, ensemble)
    with suppress(MlflowException):  # It exists. Any other failure shows in the next call.
        tracker.client.create_registered_model(name)
    tags = {_OWNER: plan.id, "trial": str(winner.number)}
    return tracker.client.create_model_version(name, source, winner.run.info.run_id, tags)


def _description(plan: Plan, winner: Trial, summary: Summary) -> str:
    best = summary.rows[0]

    def code(text: str) -> str:  # MLflow shows a description as Markdown.
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

    return "\n\n".join(
        [
            f"{MODEL_NAMES[best.model]}: the five fold models of trial {winner.number} (run {winner.run.info.run_id}) "
            f"of the study {code(plan.name)}{', trained on SYNTHETIC drawings' * plan.synthetic}.",
            f"Cross-validated weighted F1: {best.weighted_f1:.3f} raw, the best of {summary.complete_trials} complete "
            f"trials; {interval(best.corrected)} corrected for the choice of epoch and trial.",
            f"Classes, in order: {', '.join(map(code, plan.classes))}"[:3000] + ".",
            f"Encoder: {code(plan.encoder)}. Its licence: {plan.encoder_licence}.",
            "Research software, not a medical device.",
        ]
    )
