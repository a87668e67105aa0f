"""The prediction-averaging ensemble (section 2.2.5 of the paper): a patient's files to a prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch

from raamil import formats
from raamil.cohort.patients import Patient
from raamil.decisions import DecisionRules
from raamil.errors import InputError, listed
from raamil.features.tokeniser import Tokeniser, repeatable_inference, saved_encoder
from raamil.features.view import View
from raamil.images.evidence import Evidence, Region, is_flat, stacked, top_regions
from raamil.members import SEARCHED, members
from raamil.members.blend import Blend
from raamil.members.case import Case, mean_token, token_count
from raamil.members.member import Opinion, Setup
from raamil.nn.bag import Bag
from raamil.nn.settings import TrainingSettings
from raamil.outcomes import AnyOutcome
from raamil.outcomes.table import Columns, PredictionTable
from raamil.release_0_1 import EnsembleCalls
from raamil.sources.source import Source
from raamil.tables.covariates import Covariates
from raamil.tables.values import missing_values


@dataclass(frozen=True)
class Prediction:
    """One patient's result."""

    output: np.ndarray
    """The mean over the folds."""
    columns: Mapping[str, Any]
    """As the server gives them: the outcome's, and then the decisions'. A model of raamil 0.1 has no decisions."""
    evidence: Mapping[str, Sequence[Evidence]]
    """From each member that has any: the folds' mean for each token, source by source."""
    regions_from: str = SEARCHED
    """The member whose evidence the regions and maps show."""
    members: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each member's outputs, as (folds, width)."""
    mean_token: np.ndarray | None = None
    out_of_range: Sequence[str] = ()
    """The inputs that are far outside the development patients', in words."""

    @property
    def label(self) -> str:
        return self.columns["prediction"]

    @property
    def probabilities(self) -> dict[str, float]:
        """The mean over the folds, in the order of the ensemble's classes."""
        return self._by_class("p_")

    @property
    def agreement(self) -> float:
        """The share of folds that vote for ``label``."""
        return self.columns["agreement"]

    @cached_property
    def attention(self) -> np.ndarray:
        """(images, rows, columns): the folds' mean attention, which sums to 1 over the bag.

        Where the images' grids differ or have holes, it is 0 wherever there is no token.
        """
        return stacked(self.evidence[SEARCHED])

    @property
    def shown(self) -> Sequence[Evidence]:
        return self.evidence[self.regions_from]

    def regions(self, count: int) -> list[Region]:
        """Empty glass has none, and nor has a model that gives no evidence."""
        return top_regions(self.shown, 0 if self.status == "blank" or is_flat(self.shown) else count)

    def class_of(self, region: Region) -> str:
        """What one of the ``shown`` regions speaks for. Attention speaks for the predicted class, if any."""
        classes = self.shown[region.source].classes
        if classes is None:
            return self.label if self.probabilities else ""
        return list(self.probabilities)[classes[region.token]]

    @property
    def status(self) -> str | None:
        """``ok``, or why the patient needs a person: ``partial``, ``blank``, ``out_of_range`` or ``unfamiliar``."""
        return self.columns.get("status")

    @property
    def calibrated(self) -> dict[str, float] | None:
        return self._by_class("calibrated_") or None

    @property
    def risk(self) -> float | None:
        """With an operating point, the calibrated probability of the positive classes."""
        return self.columns.get("risk")

    @property
    def refer(self) -> bool | None:
        return self.columns.get("refer")

    @property
    def coverage(self) -> float:
        """The share of the patient's tiles of specimen that were read."""
        return self.columns["coverage"]

    @property
    def covariate_notes(self) -> str | None:
        """Which clinical values were missing or could not be used. ``None`` from a model that takes none."""
        return self.columns.get("covariate_notes")

    def _by_class(self, prefix: str) -> dict[str, float]:
        return {name.removeprefix(prefix): value for name, value in self.columns.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class _Stored:
    """``ensemble.json``."""

    outcome: AnyOutcome
    settings: TrainingSettings
    blend: Blend
    covariates: Covariates
    folds: int
    view: dict[str, Any]


class Ensemble(EnsembleCalls):
    """A frozen encoder, its view, and one model for each fold. Safe to call from several threads.

    It reads a patient whole, even if it was trained on a sample of each patient's tiles.
    """

    def __init__(
        self,
        tokeniser: Tokeniser,
        settings: TrainingSettings,
        outcome: AnyOutcome,
        checkpoints: Sequence[bytes],
        decisions: DecisionRules | None = None,
        blend: Blend | None = None,
        covariates: Covariates | None = None,
    ) -> None:
        self.blend = blend or Blend.alone(SEARCHED)
        whole = replace(tokeniser.view, slide_mpp=None, max_tiles=None)
        self.tokeniser = Tokeniser(
            tokeniser.encoder, whole, [members()[name].tokeniser_for for name in self.blend.weights]
        )
        self.encoder = tokeniser.encoder
        self.settings = settings
        self.outcome = outcome
        self.decisions = decisions
        self.covariates = covariates or Covariates()
        self._checkpoints = tuple(checkpoints)
        setup = Setup(settings, self.tokeniser, outcome)
        self._folds = [self.blend.restored(safetensors.torch.load(checkpoint), setup) for checkpoint in checkpoints]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.outcome.names)

    @property
    def column_types(self) -> dict[str, type]:
        """Those of every prediction, in order."""
        token = np.zeros(self.tokeniser.shape[1])
        anyone = self._columns(np.ones((1, self.outcome.width)), token, coverage=1.0, notes="")
        return {name: type(value) for name, value in anyone.items()}

    def table(self, patients: Sequence[Patient], predictions: Sequence[Prediction], notes: Columns) -> PredictionTable:
        """``notes`` are further columns, which stand before the decisions'."""
        table = self.outcome.table(patients, np.array([each.output for each in predictions]))
        of_outputs = self.outcome.output_columns(table.outputs)
        columns = {name: [each.columns[name] for each in predictions] for name in self.column_types}
        extras = {name: column for name, column in columns.items() if name not in of_outputs}
        of_folds = {name: extras[name] for name in extras.keys() & {"agreement"}}
        return replace(table, extras={**of_folds, **notes, **extras})

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "cpu") -> "Ensemble":
        """Open an exported model's folder, or one that ``save`` wrote."""
        folder = Path(folder)
        folder = next((path.parent for path in folder.glob("artifacts/*/ensemble.json")), folder)
        if not (folder / "ensemble.json").is_file():
            raise InputError(f"{folder} holds no raamil model. Give a folder that raamil export wrote.")
        stored = formats.load("ensemble", _Stored, (folder / "ensemble.json").read_text(), folder / "ensemble.json")
        checkpoints = [(folder / f"fold-{fold}.safetensors").read_bytes() for fold in range(stored.folds)]
        tokeniser = Tokeniser(saved_encoder(folder).to(torch.device(device)), View.from_changes(stored.view))
        decisions = DecisionRules.load(stored.outcome, folder)
        return cls(tokeniser, stored.settings, stored.outcome, checkpoints, decisions, stored.blend, stored.covariates)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.encoder.save(folder)
        if self.decisions:
            self.decisions.save(folder)
        for fold, checkpoint in enumerate(self._checkpoints):
            (folder / f"fold-{fold}.safetensors").write_bytes(checkpoint)
        view = self.tokeniser.view.changes()
        stored = _Stored(self.outcome, self.settings, self.blend, self.covariates, len(self._checkpoints), view)
        (folder / "ensemble.json").write_text(formats.dump("ensemble", stored, indent=1))

    def predict(
        self, images: Iterable[str | Path | BinaryIO], covariates: Mapping[str, object] | None = None
    ) -> Prediction:
        """Predict for one patient, from their images, slides or feature files, and any clinical values by column."""
        if absent := [f'"{name}"' for name in self.covariates.names if name not in (covariates or {})]:
            raise InputError(
                f"This model also needs {listed(absent)}. Add each, with an empty value if it is not known."
            )
        values = {}
        for column in self.covariates.columns:
            text = "" if (value := (covariates or {})[column.name]) is None else str(value).strip()
            values[column.name] = "" if text in missing_values([text, *(column.categories or ())]) else text
        sources = [self._source(image, number) for number, image in enumerate(images)]
        return self.judge(Case.of_sources(self.tokeniser, sources, self.covariates.read(values)))

    def from_bag(self, bag: Bag) -> Prediction:
        """For a model whose members all take the study's own bags."""
        return self.judge(Case(self.tokeniser, partial(self.tokeniser.part_of, bag)))

    def judge(self, case: Case, fold: int | None = None) -> Prediction:
        """By all the folds' models, or by the one that did not train on a development patient."""
        models = self._folds if fold is None else [self._folds[fold]]
        coverage = case.derived(_coverage)
        with repeatable_inference():
            far = self._out_of_range(case)
            opinions = {name: [model[name].opinion(case) for model in models] for name in self.blend.weights}
            by_member = {name: np.array([each.output for each in by_fold]) for name, by_fold in opinions.items()}
            folds = self.blend.mix(self.outcome, by_member)
            doubts = {"partial": coverage < 1, "blank": case.bag().blank, "out_of_range": bool(far)}
            columns = self._columns(folds, case.derived(mean_token), coverage, case.clinical.notes, **doubts)
        return Prediction(
            output=folds.mean(axis=0),
            columns=columns,
            evidence={
                name: _evidence(case, name, by_fold)
                for name, by_fold in opinions.items()
                if members()[name].has_evidence
            },
            regions_from=self.blend.regions_from,
            members=by_member,
            mean_token=case.derived(mean_token),
            out_of_range=far,
        )

    def shift(self, predictions: Sequence[Prediction]) -> float | None:
        """The p-value of these patients being, as a group, like the development ones. ``None`` if it cannot be told."""
        known = [each for each in predictions if each.status != "blank"]
        if not (self.decisions and self.decisions.group_shift and known):
            return None
        tokens = np.array([each.mean_token for each in known])
        shares = np.mean([list((each.calibrated or {}).values()) for each in known], axis=0)
        return self.decisions.group_shift.p_value(tokens, self.decisions.familiarity.spread, shares)

    def _columns(
        self, by_fold: np.ndarray, token: np.ndarray, coverage: float, notes: str | None, **doubts: bool
    ) -> dict[str, Any]:
        decision = self.decisions.decide(by_fold.mean(axis=0), token, **doubts) if self.decisions else {}
        noted = {"covariate_notes": notes} if self.covariates.columns else {}
        return self.outcome.columns(by_fold) | decision | {"coverage": float(coverage)} | noted

    def _out_of_range(self, case: Case) -> list[str]:
        sizes = self.decisions and self.decisions.token_counts
        if sizes and not sizes.holds(case.derived(token_count)):
            return [*case.clinical.out_of_range, "the amount of specimen"]
        return list(case.clinical.out_of_range)

    def _source(self, image: str | Path | BinaryIO, number: int) -> Source:
        if isinstance(image, str | Path):
            return self.encoder.source(Path(image))
        if image.seekable():
            image.seek(0)
        return self.encoder.source(Path(f"image {number}"), image.read())


def _coverage(case: Case) -> float:
    return case.tokeniser.coverage(case.sources)


def _evidence(case: Case, member: str, opinions: Sequence[Opinion]) -> Sequence[Evidence]:
    bag = case.bag(members()[member].tokeniser_for(case.tokeniser))
    return bag.evidence(np.mean([opinion.evidence for opinion in opinions if opinion.evidence is not None], axis=0))
