"""Slides from two scanners, with a lesion that shows only at full detail, from the cohort to its heatmaps."""

import numpy as np
import pytest

from search import Workspace
from tests.cohorts import read_table, some_of, write_table
from tests.slides import scan, write_slide

MICRONS, LESION = 256, 64


def test_a_lesion_is_found_on_slides_of_two_resolutions(tmp_path, tiny):
    rng, rows, lesions = np.random.default_rng(0), [], {}
    for number in range(48):
        name, ill, mpp = f"P{number:02}", number % 2, (0.25, 0.5)[number // 2 % 2]
        left, top = rng.integers(32, 224 - LESION, 2).tolist()
        lesion = (left, top, left + LESION, top + LESION) if ill else None
        write_slide(tmp_path / f"slides/{name}.tif", scan(MICRONS, mpp, [(16, 16, 240, 240)], lesion, number), mpp)
        rows.append((name, name, ("well", "ill")[ill], f"block {number // 4}"))
        lesions[name] = lesion and [edge / mpp for edge in lesion]
    write_table(tmp_path / "slides/labels.csv", ["case_id", "slide_id", "label", "block"], rows)
    (tmp_path / "quick.toml").write_text("[space]\nlearning_rate = 3e-3\nstandardise = true\nepoch_rule = 'loss'")

    options = {"encoder": tiny, "config": tmp_path / "quick.toml", "trials": 1, "workers": 1, "folds_by": "block"}
    study = Workspace(tmp_path).run(tmp_path / "slides", **options)
    look = study.evaluate()
    assert look.figures.value["roc_auc"] >= 0.9
    assert set(look.predictions.patient_id.str[1:].astype(int).floordiv(4).value_counts()) == {4}  # Whole blocks.

    tested = some_of(tmp_path / "slides", look.predictions.patient_id + ".tif", tmp_path / "tested")
    predicted = study.predict(tested, heatmaps=tmp_path / "maps").set_index("patient_id")
    assert predicted.p_ill[look.predictions.patient_id].tolist() == pytest.approx(look.predictions.p_ill.tolist())
    for name in look.predictions.patient_id[look.predictions.label == "ill"]:
        region, (left, top, right, bottom) = read_table(tmp_path / f"maps/{name}/regions.csv")[0], lesions[name]
        assert left <= (int(region["left"]) + int(region["right"])) / 2 <= right
        assert top <= (int(region["top"]) + int(region["bottom"])) / 2 <= bottom
