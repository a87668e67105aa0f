import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from raamil import Ensemble, InputError
from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.features.cache import TokenCache
from raamil.features.cache_filling import Backlog
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.heatmaps import heatmap_files
from raamil.images.decoding import read_image
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from raamil.outputs import Writer
from raamil.sources.kinds import source_at
from raamil.split import draw_split
from raamil.synthetic import demo
from raamil.training.jobs import DevelopmentBag, FoldJob
from raamil.training.trainer import train_fold
from tests.cohorts import TWO_CLASSES, on_grid, picture, read_table, save

CPU = torch.device("cpu")


@pytest.fixture
def untrained(tiny):
    torch.manual_seed(0)
    networks = [MILNetwork(TrainingSettings(), width=16, classes=3).eval() for _ in range(5)]
    for network in networks:
        network.raa.gate.data.fill_(0.4)
        network.attention.w_c.weight.data *= 20
    checkpoints = [safetensors.torch.save(network.state_dict()) for network in networks]
    return Ensemble(
        Tokeniser(load_encoder(tiny), View()), TrainingSettings(), Classes(("A", "B", "C")), checkpoints
    ), networks


def test_the_package_is_found_from_beside_its_clone(tmp_path):
    (tmp_path / "raamil").mkdir()
    found = subprocess.check_output([sys.executable, "-c", "import raamil; print(raamil.__file__)"], cwd=tmp_path)
    assert found.decode().strip().endswith("__init__.py")


def test_a_bag_of_500_gives_the_unchunked_mean_of_the_folds(untrained):
    ensemble, networks = untrained
    tokens = torch.randn(500, 16, 16).half()
    result = ensemble.from_tokens(list(tokens))
    with torch.no_grad():
        folds = torch.stack([network(*on_grid(tokens, (4, 4))).softmax(0) for network in networks])
        attention = torch.stack([network.pool(*on_grid(tokens, (4, 4)))[1].softmax(0) for network in networks]).mean(0)
    np.testing.assert_allclose(list(result.probabilities.values()), folds.mean(0), atol=1e-6)
    np.testing.assert_allclose(result.attention.ravel(), attention, rtol=1e-4)
    assert result.label == "ABC"[folds.mean(0).argmax()]
    assert result.agreement == pytest.approx((folds.argmax(1) == folds.mean(0).argmax()).float().mean())


def test_it_survives_saving_and_refuses_a_later_format(untrained, tmp_path):
    ensemble, image = untrained[0], save(picture(0), tmp_path / "a.png")
    ensemble.save(tmp_path / "model")
    assert (
        Ensemble.load(tmp_path / "model").predict([str(image)]).probabilities == ensemble.predict([image]).probabilities
    )
    with pytest.raises(InputError, match="at least one image"):
        ensemble.predict([])
    (tmp_path / "model/ensemble.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Ensemble.load(tmp_path / "model")


def test_the_peak_lies_on_the_mark_of_a_non_square_rotated_image(tiny, tmp_path):
    def field(seed, corner=None):
        pixels = np.random.default_rng(seed).integers(120, 136, (80, 160, 3), dtype=np.uint8)
        if corner is not None:
            pixels[corner[0] * 20 :, corner[1] * 40 :][:20, :40] = (255, 0, 0)
        return Image.fromarray(pixels)

    encoder, cache, bags = load_encoder(tiny), TokenCache(tmp_path, "tiny", (4, 4), 16), []
    for number in range(40):
        cache.store(f"{number:02}", encoder.encode(field(number, divmod(number // 2 % 16, 4) if number % 2 else None)))
        bags.append(DevelopmentBag((f"{number:02}",), number % 2, number % 5))
    settings = TrainingSettings(learning_rate=3e-3, max_epochs=6)
    checkpoints = [
        train_fold(FoldJob(cache, tuple(bags), TWO_CLASSES, fold, settings, 0), CPU).weights for fold in range(5)
    ]

    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(field(99, (0, 3)).transpose(Image.Transpose.ROTATE_90), tmp_path / "a.jpg", exif=exif, quality=95)
    result = Ensemble(Tokeniser(encoder, View()), settings, Classes(["plain", "marked"]), checkpoints).predict([path])
    Writer().files("--heatmaps", tmp_path / "maps", heatmap_files([source_at(path)], result, 5))

    drawn = np.asarray(Image.open(tmp_path / "maps/001-a.png").convert("L"))
    row, column = np.unravel_index(drawn.argmax(), drawn.shape)
    assert (result.label, drawn.shape, row // 20, column // 40) == ("marked", (80, 160), 0, 3)
    region = read_table(tmp_path / "maps/regions.csv")[0]
    box = tuple(int(region[side]) for side in ("left", "top", "right", "bottom"))
    assert box == (80, 0, 160, 40)
    assert np.array_equal(Image.open(tmp_path / "maps/region-1.png"), read_image(path).crop(box))


def test_on_the_demo_attention_finds_the_telling_cells():
    folder, tokeniser = demo.demo_cohort(), Tokeniser(load_encoder("dinov2-small"), View())
    cohort, cache = audit(Reading(folder)), tokeniser.cache
    assert (len(cohort.patients), cohort.errors, cohort.warnings) == (75, [], [])
    Backlog(tokeniser, cohort.patients).encode()
    places = draw_split(cohort, 0).folds
    bags = tuple(
        DevelopmentBag(p.keys, cohort.classes.index(p.label), places[p.id])
        for p in cohort.patients
        if places[p.id] is not None
    )
    settings = TrainingSettings(max_epochs=demo.MAX_EPOCHS)
    checkpoints = [
        train_fold(FoldJob(cache, bags, Classes(cohort.classes), fold, settings, 0), CPU).weights for fold in range(2)
    ]
    ensemble, cells = (
        Ensemble(tokeniser, settings, Classes(cohort.classes), checkpoints),
        read_table(folder / "telling_cells.csv"),
    )

    y, x = np.indices((demo.SIDE, demo.SIDE))
    attention, area = [], []
    for patient in (p for p in cohort.patients if places[p.id] is None and p.label != "Healthy"):
        telling = np.zeros((3, *x.shape), bool)
        for cell in (cell for cell in cells if cell["patient_id"] == patient.id):
            telling[int(cell["image"][0])] |= np.hypot(x - float(cell["x"]), y - float(cell["y"])) < float(
                cell["radius"]
            )
        assert 0 < telling.any(axis=(1, 2)).sum() < 3
        grids = ensemble.from_tokens(list(cache.tokens([image.key for image in patient.sources]))).attention
        attention.append((grids * telling.reshape(3, 14, 28, 14, 28).mean(axis=(2, 4))).sum())
        area.append(telling.mean())
    assert np.mean(attention) >= 3 * np.mean(area)
