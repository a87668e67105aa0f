"""The registered model: a version for each winner, operating point and class order; and the alias ``champion``."""

import re
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from raamil import formats
from raamil.errors import InputError
from raamil.files import fingerprint
from raamil.outcomes import AnyCalibration
from raamil.stats.operating_point import OperatingPoint, Target
from search.command_text import command
from search.models.cv_summary import Summary
from search.stores.tracking import every_page
from search.study.choices import DecisionOptions
from search.study.stored import StoredStudy

ALIAS = "champion"
SUMMARY, RULES, OWNER = "raamil.summary", "raamil.rules", "raamil.study_id"


@dataclass(frozen=True)
class VersionRules:
    """Its rules for deciding, kept beside it so that no report has to load it. raamil 0.1's have the defaults."""

    calibration: AnyCalibration | None = None
    operating_point: OperatingPoint | None = None
    class_order: tuple[str, ...] = ()
    chosen_afterwards: bool = False
    """Whether the hold-out had been opened when the version was registered."""
    read_whole: str = ""
    """Under ``--max-tiles``, the trial's artifact with the out-of-fold predictions that the rules were fitted on."""
    horizons: tuple[float, ...] = ()

    @property
    def target(self) -> Target | None:
        return self.operating_point.target if self.operating_point else None

    def serve(self, choices: DecisionOptions) -> bool:
        return (self.target, self.class_order, self.horizons) == (choices.target, choices.class_order, choices.horizons)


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


def versions_of(study: StoredStudy) -> list[ModelVersion]:
    found = every_page(study.tracker.client.search_model_versions, f"name = '{model_name(study.plan.name)}'")
    return [version for version in found if version.tags.get(OWNER) == study.plan.id]


def find_champion(study: StoredStudy, number: int | None = None) -> Champion | None:
    """The version that has the alias, or with ``number``, one that had it."""
    if not (versions := versions_of(study)):
        return None
    number = number or study.tracker.client.get_registered_model(versions[0].name).aliases.get(ALIAS)
    for version in versions:
        if str(version.version) == str(number) and SUMMARY in version.tags:
            summary = formats.load("summary", Summary, version.tags[SUMMARY], "The model version's summary")
            return Champion(int(version.version), summary, version.description or "", rules_of(version))
    return None


def find_version(study: StoredStudy, trial: int, target: object) -> int | None:
    """The latest version of a trial with this operating point. Versions that share both decide alike."""
    alike = [v for v in versions_of(study) if v.tags["trial"] == str(trial) and rules_of(v).target == target]
    return max((int(version.version) for version in alike if SUMMARY in version.tags), default=None)


def require_champion(study: StoredStudy, number: int | None = None) -> Champion:
    if champion := find_champion(study, number):
        return champion
    raise InputError(f'The study "{study.plan.name}" has no champion yet. Finish it with {command("run")} first.')


def describe_champion(study: StoredStudy, champion: Champion, card: str) -> None:
    if card != champion.description:
        name = model_name(study.plan.name)
        study.tracker.client.update_registered_model(name, card)
        study.tracker.client.update_model_version(name, str(champion.version), card)


def rules_of(version: ModelVersion) -> VersionRules:
    if RULES not in version.tags:
        return VersionRules()
    return formats.load("version rules", VersionRules, version.tags[RULES], "The model version's rules")


def require_willing_registry(study: StoredStudy) -> None:
    """A registry server takes only a model whose run is in its own store. That is better known before the search."""
    uri = study.tracker.location.registry_uri
    if uri is None or not uri.startswith("http") or uri == study.tracker.uri:
        return
    try:
        MlflowClient(uri, uri).get_run(study.run.info.run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise InputError(
            "The server at MLFLOW_REGISTRY_URI would refuse this study's model, since the study's runs are in another "
            "store. Unset it, or start the study with that server as MLFLOW_TRACKING_URI."
        ) from None
