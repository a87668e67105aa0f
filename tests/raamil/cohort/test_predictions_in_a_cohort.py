import pytest

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from tests.cohorts import picture, save, write_table

HEADER = ["patient_id", "label", "prediction", "p_A", "p_B", "agreement", "images", "trained_on", "status"]


@pytest.mark.parametrize(("added", "doubted"), [([], False), (["histology"], True)])
def test_predictions_beside_class_folders_are_doubted_only_with_an_added_column(tmp_path, added, doubted):
    rows = []
    for number in range(12):
        save(picture(number), tmp_path / "AB"[number % 2] / f"P{number}" / "field.png")
        other = "AB"[number // 6]
        rows.append([f"P{number}", "", other, 0.5, 0.5, 1, 1, False, "ok", *[other for _ in added]])
    write_table(tmp_path / "predictions.csv", HEADER + added, rows)
    assert any("predictions.csv" in error for error in audit(Reading(tmp_path)).errors) == doubted
