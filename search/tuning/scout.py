"""The scout: it cross-validates the linear member and the detector at a few scales, and chooses the study's."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from raamil.cohort.patients import Patient
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View, describe_view
from raamil.features.view_fitting import most_tiles, pooled
from raamil.files import fingerprint
from raamil.members.case import Case
from raamil.members.detector import Detector
from raamil.members.regressions import Linear
from raamil.selection.blending import cross_fitted
from raamil.selection.scale_choice import better_than_chance, choose_scale, has_stopped_paying
from raamil.sources.picture import Picture
from raamil.tables.spreadsheets import csv_bytes
from raamil.training.fitting import fit_folds
from search import console
from search.study.options import Machine
from search.study.plan import Plan, ScoutedScale
from search.tuning.encoding import backlogs_of, encode
from search.tuning.estimate import encoding_seconds

NO_SCALE = "No scale was better than chance, so the scout took the finest, which loses least of a cell."
MOST_PATIENTS, MOST_TILES, MOST_TILE_SIZES = 200, 32, 3
SLIDE_MPPS = (2.0, 1.0, 0.5)
ASKED = (Linear, Detector)
"""One sees what is spread over a bag, and the other what is rare in it."""


@dataclass(frozen=True)
class Scouting:
    chosen: Tokeniser
    table: tuple[ScoutedScale, ...] = ()
    optimism: float = 0.0
    predictions: bytes | None = None

    def files(self, metric: str) -> dict[str, bytes]:
        if self.predictions is None:
            return {}
        table = csv_bytes(["scale", "log_loss", metric, "chosen", "skilled"], map(astuple, self.table))
        return {"scout/scales.csv": table, "scout/predictions.csv": self.predictions}


def scales(fitted: Tokeniser, development: Sequence[Patient], asked: View) -> list[Tokeniser]:
    """The scales that the user left open, from the coarsest to the finest."""
    files = [file for patient in development for file in patient.sources]
    if all(file.mpp for file in files) and not asked.mpp:
        return [fitted.given(mpp=mpp) for mpp in SLIDE_MPPS]
    if asked.tile or fitted.view.mpp or not all(isinstance(file, Picture) for file in files):
        return [fitted]
    longest = int(statistics.median(max(file.size) for file in files))
    halves = [longest >> times for times in range(1, longest.bit_length())]
    tiles = [side for side in halves if side >= fitted.encoder.input_size[1]][-MOST_TILE_SIZES:]
    return [fitted, *(pooled(fitted.given(tile=side, edge_strips=True), development) for side in tiles)]


def scout(plan: Plan, candidates: Sequence[Tokeniser], development: Sequence[Patient], machine: Machine) -> Scouting:
    if len(candidates) == 1:
        return Scouting(candidates[0])
    outcome = plan.outcome
    fold_of = {patient.id: patient.fold for patient in plan.development}
    patients = _sample(development, outcome.strata(outcome.truth(development)), fold_of)
    asked = [member for member in ASKED if isinstance(outcome, member.predicts)]
    truth = outcome.truth(patients)
    folds = np.array([fold_of[patient.id] for patient in patients])
    tiles = sum(min(most_tiles(each, patient), MOST_TILES) for each in candidates for patient in patients)
    cost = f"{tiles:,.0f} images or tiles"
    if machine.is_this_processor:
        cost += f", or about {console.duration(encoding_seconds(candidates[0].encoder, tiles))}"
    console.say(
        f"Scouting up to {len(candidates)} scales on {len(patients)} development patients, from coarse to fine. That "
        f"takes encoding up to {cost}. "
        "--tile, or for slides --mpp, skips that."
    )
    by_scale: list[np.ndarray] = []
    for candidate in candidates:
        tokeniser, sampled = _bounded(candidate, patients)
        encode(backlogs_of(tokeniser, asked, sampled), machine)
        cases = [Case.of_cache(tokeniser, patient) for patient in sampled]
        opinions = [fit_folds(member, cases, truth, folds, outcome)[1] for member in asked]
        by_scale.append(cross_fitted(outcome, opinions, truth, folds))
        if has_stopped_paying(outcome, truth, np.array(by_scale)):
            break
    candidates = candidates[: len(by_scale)]
    outputs = np.array(by_scale)
    names = [_scale_name(candidate) for candidate in candidates]
    chosen, optimism = choose_scale(outcome, plan.maximises, truth, outputs)
    losses = [float(outcome.losses(truth, each).mean()) for each in outputs]
    scores = [outcome.main_metric.of(truth, each) for each in outputs]
    skilled = better_than_chance(outcome, truth, outputs, np.ones((1, len(truth))))[:, 0].tolist()
    table = tuple(ScoutedScale(name, losses[n], scores[n], n == chosen, skilled[n]) for n, name in enumerate(names))
    rows = [(row.scale, f"{row.loss:.3f}", f"{row.score:.3f}", "chosen" if row.chosen else "") for row in table]
    console.say(console.table(["scale", "loss", outcome.main_metric.name, ""], rows))
    if not any(skilled):
        console.say(NO_SCALE)

    extras = {"scale": np.repeat(names, len(patients)).tolist(), "fold": folds.tolist() * len(names)}
    predictions = outcome.table(patients * len(names), np.vstack(by_scale), extras).to_csv()
    return Scouting(candidates[chosen], table, optimism, predictions)


def _sample(development: Sequence[Patient], strata: np.ndarray, fold_of: dict[str, int | None]) -> list[Patient]:
    """Taken in turn from each stratum and fold, so that none is left without patients."""
    groups = {patient.id: (stratum, fold_of[patient.id]) for patient, stratum in zip(development, strata, strict=True)}
    seen = Counter[tuple[int, int | None]]()
    turns = {}
    for name in sorted(groups, key=fingerprint):
        seen[groups[name]] += 1
        turns[name] = seen[groups[name]]
    taken = set(sorted(turns, key=turns.__getitem__)[:MOST_PATIENTS])
    return [patient for patient in development if patient.id in taken]


def _bounded(tokeniser: Tokeniser, patients: Sequence[Patient]) -> tuple[Tokeniser, Sequence[Patient]]:
    """Whole images are taken where they fit, so that the study can use the scout's tokens as they are."""
    if max(most_tiles(tokeniser, patient) for patient in patients) <= MOST_TILES:
        return tokeniser, patients
    largest = max(source.most_tiles(tokeniser.cut) for patient in patients for source in patient.sources)
    if largest > MOST_TILES or tokeniser.view.max_tiles:
        return tokeniser.given(max_tiles=MOST_TILES), patients
    count = int(MOST_TILES // largest)
    return tokeniser, [replace(patient, sources=tuple(patient.sources_by_key[:count])) for patient in patients]


def _scale_name(tokeniser: Tokeniser) -> str:
    return describe_view({name: value for name, value in tokeniser.view.changes().items() if name in ("tile", "mpp")})
