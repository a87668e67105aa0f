"""The parts that keep, weigh and show a rare cell."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax

from raamil.cohort.patients import Patient
from raamil.features.cache_filling import Backlog
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser, most_unlike
from raamil.features.view import View
from raamil.images.evidence import Evidence, top_regions
from raamil.images.marks import Mark, aim_of, touched
from raamil.images.positions import Frame
from raamil.members.blend import Blend
from raamil.members.case import Case
from raamil.members.detector import Detector
from raamil.nn.bag import Bag
from raamil.selection.blending import cross_fitted
from raamil.selection.optimism import Search, Validation, corrected_figures, impartial, replay
from raamil.sources.kinds import inspect_file
from raamil.stats.objectives import F1
from raamil.stats.pointing import SUGGESTED, UNAIDED, Pointing
from tests.cohorts import TWO_CLASSES, token_boxes
from tests.slides import scan, write_slide

TRUTH, FOLDS = np.arange(100) % 2, np.arange(100) // 20


def member(skill, seed, scale=1):
    return softmax(scale * (np.random.default_rng(seed).normal(size=(100, 2)) + skill * np.eye(2)[TRUTH]), axis=1)


def evidence(values, source="key"):
    rows, columns = values.shape
    frame = Frame((rows, columns), (0, 0, 10 * columns, 10 * rows), source=source)
    return Evidence(frame, np.argwhere(np.ones_like(values)), values.ravel() / values.sum())


def test_a_blind_member_has_little_say_however_loud_it_is():
    members = {"attention": member(0, 0, scale=3), "detector": member(2.5, 1, scale=0.1), "linear": member(0, 2)}
    blend = Blend.learnt(TWO_CLASSES, members, TRUTH)
    assert max(blend.weights["attention"], blend.weights["linear"]) < 0.35 * blend.weights["detector"]
    assert blend.regions_from == "detector"
    assert (blend.mix(TWO_CLASSES, members).argmax(axis=1) == TRUTH).mean() > 0.9


def test_a_folds_own_labels_do_not_touch_its_weights():
    members, flipped = [member(1, 0), member(0.5, 1)], np.where(FOLDS == 2, 1 - TRUTH, TRUTH)
    one, other = (cross_fitted(TWO_CLASSES, members, truth, FOLDS) for truth in (TRUTH, flipped))
    np.testing.assert_allclose(one[FOLDS == 2], other[FOLDS == 2], atol=1e-3)
    assert np.abs(one - other)[FOLDS != 2].max() > 0.05


def test_a_network_gets_no_say_for_the_luck_of_its_best_epoch():
    weights = []
    for seed in range(0, 800, 20):
        epochs = np.array([member(0, seed + epoch) for epoch in range(1, 20)])
        losses = -np.log(epochs[:, np.arange(100), TRUTH])
        folds = [
            Validation(TRUTH[rows], epochs[:, rows], losses[:, rows], F1) for rows in np.arange(5)[:, None] == FOLDS
        ]
        best, linear = replay(Search(TWO_CLASSES, F1, [folds]), np.ones((1, 100)))[0], member(1, seed)
        seen_as = (best, impartial(folds), epochs[0])
        blends = [Blend.learnt(TWO_CLASSES, {"attention": seen, "linear": linear}, TRUTH) for seen in seen_as]
        weights.append([blend.weights["attention"] / blend.weights["linear"] for blend in blends])
    flattered, fair, with_no_choice = np.mean(weights, axis=0)
    assert flattered > with_no_choice + 0.3
    assert fair == pytest.approx(with_no_choice, abs=0.15)


def test_the_corrected_figure_pays_for_the_weights():
    def folds(probabilities):
        return [Validation.without_epochs(TRUTH[fold == FOLDS], probabilities[fold == FOLDS]) for fold in range(5)]

    figures = []
    for seed in range(0, 48, 8):
        first, *others = members = [member(0, seed + n) for n in range(8)]
        by_name = dict(zip(["attention", "paper", "detector", "linear", "logistic"], members, strict=False))
        fitted = (Blend.learnt(TWO_CLASSES, by_name, TRUTH).mix(TWO_CLASSES, by_name).argmax(axis=1) == TRUTH).mean()
        figures.append(
            (
                fitted,
                corrected_figures(Search(TWO_CLASSES, F1, [folds(first)], list(map(folds, others[:4]))))[
                    "weighted_f1"
                ].value,
            )
        )
    fitted, corrected = np.mean(figures, axis=0)
    assert corrected == pytest.approx(0.5, abs=0.03)
    assert fitted > corrected + 0.03


def test_unlike_tokens_hold_each_odd_one_and_none_from_past_the_edge():
    tokens = torch.randn(3, 196, 16, generator=torch.Generator().manual_seed(0))
    tokens[:, 50, 0] += 12
    tokens[:, 90, 1] -= 12
    allowed = torch.arange(196) < torch.tensor([[196], [60], [3]])
    kept = most_unlike(tokens, allowed, 8)
    assert kept.sum(dim=1).tolist() == [8, 8, 3]
    assert (kept[0, 50], kept[0, 90], kept[1, 50], (kept & ~allowed).any()) == (True, True, True, False)


def test_a_slide_keeps_the_token_of_a_small_spot_for_the_detector(tiny, tmp_path):
    pixels = np.array(scan(256, 0.5, [(16, 16, 240, 240)], None, 0))
    pixels[200:208, 304:312] = (20, 0, 70)
    write_slide(tmp_path / "slide.tif", Image.fromarray(pixels), 0.5)
    patient = Patient("P", sources=(inspect_file(tmp_path / "slide.tif"),))
    study = Tokeniser(load_encoder(tiny), View(tile=32, mpp=0.5, tile_tokens=1, edge_strips=True))
    tokeniser, spot = Detector.tokeniser_for(study), Mark(patient.keys[0], (308, 204, 308, 204))
    Backlog(tokeniser, [patient]).encode()
    trained, predicted = (
        Case.of_cache(study, patient, [spot]).bag(tokeniser),
        Case.of_sources(study, patient.sources).bag(tokeniser),
    )
    assert torch.equal(trained.tokens, predicted.tokens)
    assert len(trained.tokens) == 8 * len(study.bags(patient.sources)[0].tokens)
    assert [304, 200, 312, 208] in token_boxes(trained).tolist()
    assert len(trained.under([spot])) == 1


def test_regions_are_distinct_cells():
    rows, columns = np.indices((30, 30))
    large = np.exp(12 * np.exp(-((rows - 8) ** 2 + (columns - 8) ** 2) / 40))
    large[24, 24], large[24, 4] = 60, 50
    regions = top_regions([evidence(large)], 3)
    assert [(region.row, region.column) for region in regions] == [(8, 8), (24, 24), (24, 4)]
    assert len(top_regions([evidence(large[:14, :14])], 5)) == 5


def test_an_aim_counts_abnormal_marks_in_their_own_file():
    values = np.ones((10, 10))
    values[2, 2], values[7, 7] = 9, 5
    sources = [evidence(values), evidence(np.ones((10, 10)), "other")]
    on_top, on_second = (aim_of(sources, [Mark("key", (at, at, at, at))]) for at in (35, 75))
    assert (on_top.top, on_second.top, on_second.first_few, on_top.chance) == (True, False, True, 9 / 200)
    assert not aim_of(sources, [Mark("other", (25, 25, 25, 25)), Mark("key", (25, 25, 25, 25), normal=True)]).top
    assert aim_of(sources, [Mark("key", None)]).chance == 0.5
    assert aim_of(sources, [Mark("key", None, normal=True)]) is None


def test_marks_touch_the_tokens_that_a_look_at_every_box_finds():
    random = np.random.default_rng(0)
    cells = np.argwhere(random.random((12, 15)) < 0.7)
    corners = cells[:, ::-1] * 10 + random.integers(-4, 5, cells.shape)
    frame = Frame((12, 15), (0, 0, 150, 120), corners=corners, size=(147, 120), source="key")
    starts = random.integers(-20, 160, (200, 2))
    marks = [Mark("key", (*start, *(start + random.choice([0, 0, 5, 70], 2)))) for start in starts]
    for reach in (0, 1):
        boxes = frame.boxes(cells, reach)
        for mark, found in zip(marks, touched(marks, frame, cells, reach), strict=True):
            overlap = (boxes[:, :2] <= mark.box[2:]) & (boxes[:, 2:] > mark.box[:2])
            assert found.tolist() == np.flatnonzero(overlap.all(axis=1)).tolist()


def pointed(**hits):
    return {name: Pointing(10, count, count, 0.01, 0.05) for name, count in hits.items()}


@pytest.mark.parametrize(
    ("names", "pointing", "shown"),
    [
        (["attention", "detector", "linear"], {}, "attention"),
        (["detector", "linear"], {}, "detector"),
        (["linear"], {}, "attention"),
        (["attention", "detector"], {UNAIDED: pointed(attention=5, detector=4)}, "detector"),
        (["attention", "detector"], {UNAIDED: pointed(attention=9, detector=4)}, "attention"),
        (["attention", "detector"], {SUGGESTED: pointed(attention=10, detector=0)}, "detector"),
    ],
)
def test_regions_come_from_a_member_with_evidence_and_not_from_a_lucky_one(names, pointing, shown):
    blend = Blend({"attention": 2, "detector": 1, "linear": 3})
    assert blend.shown_by(names, pointing).regions_from == shown


def fields(tokeniser, side, count, marked):
    """Every other one has a cell of ``side`` tokens a side. Beside a large cell, all have a brighter speck."""
    random = torch.Generator().manual_seed(count)
    cases = []
    for number in range(count):
        tokens = torch.randn(12, 12, tokeniser.shape[1], generator=random)
        tokens[9, 9, 0] += 12 * (side > 1)
        tokens[3 - side // 2 : 4 + side // 2, 3 - side // 2 : 4 + side // 2, 0] += 8 * (number % 2)
        bag = Bag.of_full_grid(tokens.flatten(0, 1), Frame((12, 12), (0, 0, 120, 120), source="key"))
        marks = [Mark("key", (35, 35, 35, 35))] if marked and number % 2 else []
        cases.append(Case(tokeniser, lambda _, bag=bag: bag, marks=marks))
    return cases


@pytest.mark.parametrize(("side", "marked", "blurs"), [(3, True, True), (1, True, False), (3, False, False)])
def test_evidence_is_blurred_only_where_marked_cells_gain_by_it(tiny, side, marked, blurs):
    cases = fields(Tokeniser(load_encoder(tiny), View()), side, 20, marked)
    assert bool(Detector.fit(cases, TRUTH[:20], TWO_CLASSES).blur) == blurs


def test_the_blur_tells_a_cell_from_a_speck_and_changes_no_probability(tiny):
    tokeniser = Tokeniser(load_encoder(tiny), View())
    detector = Detector.fit(fields(tokeniser, 3, 20, marked=True), TRUTH[:20], TWO_CLASSES)
    without = Detector.restored({name: value for name, value in detector.state().items() if name != "blur"}, None)
    ill = fields(tokeniser, 3, 40, marked=False)[1::2]
    blurred, sharp = ([each.opinion(case) for case in ill] for each in (detector, without))
    cell = {12 * row + column for row in (2, 3, 4) for column in (2, 3, 4)}
    assert {int(opinion.evidence[:, 1].argmax()) for opinion in blurred} <= cell
    assert 9 * 12 + 9 in {int(opinion.evidence[:, 1].argmax()) for opinion in sharp}
    np.testing.assert_array_equal([each.output for each in blurred], [each.output for each in sharp])
