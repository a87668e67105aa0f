"""The member for rare cells: for each class, a linear score of one token. A bag's score is its highest token's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raamil.features.tokeniser import Tokeniser, repeatable_inference
from raamil.members.case import Case
from raamil.members.member import FittedMember, Opinion, Setup, State, Words
from raamil.nn import matched_filter
from raamil.nn.matched_filter import FilterSearch, Whitening
from raamil.nn.neighbours import blurred, neighbour_index
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from raamil.outcomes.outcome import Outcome
from raamil.parallel import in_threads
from raamil.stats.logistic import fit_logistic

UNLIKE_TOKENS = 8
INNER_FOLDS = 4
BLURS = torch.tensor([0, 0.15, 0.4])
"""How much each of a token's eight neighbours may count beside it."""
_SAMPLE_A_BAG, _MOST_VALUES = 1024, 2**26
"""Tokens for the whitening; and the most values in those, or in the candidates, of all bags together."""


@dataclass(frozen=True)
class Detector(FittedMember):
    name = "detector"
    predicts = Classes
    has_evidence = learns_from_marks = wants_earlier_layers = True

    filters: Tensor
    """(classes, D)."""
    offsets: Tensor
    weight: Tensor
    """(classes, classes): from the bag's scores to logits."""
    bias: Tensor
    telling: Tensor
    """(classes,), up to 1: how much each filter counts in the evidence."""
    blur: Tensor = field(default_factory=lambda: torch.zeros(()))
    """One of ``BLURS``. It is in the evidence only, and is 0 unless single cells are marked."""

    @classmethod
    def tokeniser_for(cls, tokeniser: Tokeniser) -> Tokeniser:
        """The layer two thirds of the way. Where tiles are averaged so far that a cell is lost, some true tokens."""
        view = replace(tokeniser.view, layer=max(tokeniser.view.layers or [0]) or tokeniser.view.layer, layers=None)
        if view.tile_tokens and view.tile_tokens**2 < UNLIKE_TOKENS:
            view = replace(view, tile_tokens=None, unlike=UNLIKE_TOKENS)
        return Tokeniser(tokeniser.encoder, view)

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        about = (
            "The detector looks for one telling cell: for each class it has a matched filter, learnt from the "
            "training patients' diagnoses or from their marked cells, and a patient's score is their highest token's."
        )
        return Words("Detector", "the detector", about)

    @classmethod
    def fit(cls, cases: Sequence[Case], truth: np.ndarray, outcome: Outcome) -> Self:
        """A filter scores far too well on its own patients, so inner folds fit filters, and score those left out."""
        tokeniser = cls.tokeniser_for(cases[0].tokeniser)
        inner = torch.from_numpy(_inner_folds(truth))
        room = max(_MOST_VALUES // (len(cases) * tokeniser.shape[1]), 16)
        with repeatable_inference():
            samples = in_threads(lambda case: _sample(case.bag(tokeniser).tokens, min(room, _SAMPLE_A_BAG)), cases)
            whitenings = Whitening.of_the_rest([list(compress(samples, truth == n)) for n in range(outcome.width)])
            del samples
            filters, means, marked = [], [], []
            for number, whitening in enumerate(whitenings):
                in_class = torch.from_numpy(truth == number)
                from_marks = _from_marks(cases, whitening, in_class, inner)
                found = (
                    _from_labels(cases, tokeniser, whitening, in_class, inner, room)
                    if from_marks is None
                    else from_marks
                )
                filters.append(whitening.undone(found))
                means.append(whitening.undone(normalize(found.mean(0), dim=0)))
                marked.append(from_marks is not None)
            weights, offsets = (torch.stack(part, dim=1) for part in zip(*filters, strict=True))

            def left_out(number: int) -> Tensor:
                fold = inner[number]
                return matched_filter.highest(cases[number].bag(tokeniser).tokens, weights[fold], offsets[fold])

            scores = torch.stack(in_threads(left_out, range(len(cases)))).double().numpy()
            blur = _best_blur(cases, truth, weights[inner], offsets[inner])
        weight, bias = map(torch.tensor, fit_logistic(scores, truth))
        usefulness = (weight.diag() - weight.mean(0)).clamp_min(1e-9)
        telling = torch.tensor(marked).float() if any(marked) else usefulness
        mean_filters, mean_offsets = map(torch.stack, zip(*means, strict=True))
        return cls(mean_filters, mean_offsets, weight, bias, (telling / telling.max()).float(), blur)

    def state(self) -> State:
        return {name: tensor.contiguous() for name, tensor in vars(self).items()}

    @classmethod
    def restored(cls, state: State, setup: Setup) -> Self:
        return cls(**state)

    def opinion(self, case: Case) -> Opinion:
        bag = case.bag(self.tokeniser_for(case.tokeniser))
        scores = matched_filter.scores(bag.tokens, self.filters, self.offsets)
        probabilities = (self.weight @ scores.amax(0).double() + self.bias).softmax(0)
        if self.blur:
            scores = blurred(scores, neighbour_index(bag.places, 3), self.blur)
        telling = (scores * self.telling).masked_fill(self.telling == 0, -torch.inf)
        return Opinion(probabilities.numpy(), telling.double().flatten().softmax(0).view_as(scores).numpy())


def _inner_folds(truth: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(truth, kind="stable")) % INNER_FOLDS


def _sample(tokens: Tensor, count: int) -> Tensor:
    return tokens[np.random.RandomState(0).permutation(len(tokens))[:count]]


def _teachers(inner: Tensor, *needed: Tensor) -> list[Tensor]:
    """Each inner fold's patients to learn from. That is everyone, where the rest lack a kind that is ``needed``."""
    rests = [inner != fold for fold in range(INNER_FOLDS)]
    return [rest if all((rest & kind).any() for kind in needed) else torch.ones_like(rest) for rest in rests]


def _from_labels(
    cases: Sequence[Case], tokeniser: Tokeniser, whitening: Whitening, in_class: Tensor, inner: Tensor, room: int
) -> Tensor:
    """(inner folds, D), whitened."""
    count = min(room, matched_filter.CANDIDATES)
    search = FilterSearch(
        in_threads(lambda case: whitening.longest(case.bag(tokeniser).tokens, count), cases), in_class
    )
    return torch.stack([search.best(among) for among in _teachers(inner, in_class, ~in_class)])


def _from_marks(cases: Sequence[Case], whitening: Whitening, in_class: Tensor, inner: Tensor) -> Tensor | None:
    """The same, or ``None`` if no patient of the class has an abnormal mark."""
    abnormal, normal = ([case.derived(_under_marks, kind) for case in cases] for kind in (False, True))
    marked = in_class & torch.tensor([len(tokens) > 0 for tokens in abnormal])
    if not marked.any():
        return None

    def whitened(tokens: list[Tensor], among: Tensor) -> Tensor:
        return whitening(torch.cat(list(compress(tokens, among))))

    teachers = _teachers(inner, marked)
    return torch.stack(
        [
            matched_filter.filter_of_marks(whitened(abnormal, among & in_class), whitened(normal, among))
            for among in teachers
        ]
    )


def _best_blur(cases: Sequence[Case], truth: np.ndarray, weights: Tensor, offsets: Tensor) -> Tensor:
    """The least under which marked cells most often outscore the best token of another class's patient.

    ``weights`` and ``offsets`` are, for each patient, those of the inner fold that left them out.
    """
    cells = [[mark for mark in case.marks if mark.box and not mark.normal] for case in cases]
    if not any(cells):
        return BLURS[0].clone()

    def peaks(number: int) -> tuple[Tensor, Tensor]:
        """The patient's highest scores, as (classes, blurs); and those around each marked cell, as (cells, blurs)."""
        bag = cases[number].bag(Detector.tokeniser_for(cases[number].tokeniser))
        index = neighbour_index(bag.places, 3)
        scores = blurred(matched_filter.scores(bag.tokens, weights[number], offsets[number])[..., None], index, BLURS)
        around = scores[index, truth[number]].masked_fill(index[..., None] < 0, -torch.inf).amax(1)
        return scores.amax(0), replace(bag, tokens=around).under(cells[number])

    highest, at_cells = zip(*in_threads(peaks, range(len(cases))), strict=True)
    rivals = torch.stack(highest)
    wins = torch.zeros(len(BLURS))
    for label, found in zip(truth, at_cells, strict=True):
        wins += (found[:, None] > rivals[truth != label, label]).sum((0, 1))
    return BLURS[wins.argmax()].clone()


def _under_marks(case: Case, normal: bool) -> Tensor:
    tokeniser = Detector.tokeniser_for(case.tokeniser)
    marks = [mark for mark in case.marks if mark.normal == normal]
    return case.bag(tokeniser).under(marks) if marks else torch.empty(0, tokeniser.shape[1])
