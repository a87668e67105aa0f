"""What must be right and safe with no flag given."""

import os
import re
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

from search import InputError, MachineError, Workspace
from search.cli.verbs import example
from search.study import options
from tests.cohorts import picture, read_table, save, tokens, write_features, write_table
from tests.slides import scan, write_slide
from tests.stores import Store, contents

PATTERN = r"^(P\d+)_"
PRIVATE = "Xyzzy 4471923"


def msi_cohort(folder, numbers, seed=0, prefix="P"):
    """Two files a patient. The diagnosis is in "msi", and "label" is about something else."""
    for number in numbers:
        for part in (0, 1):
            values = tokens(1000 * seed + 2 * number + part, number % 2)
            write_features(folder / f"{prefix}{number:03d}_{PRIVATE} {part}.h5", values)
    rows = [(f"{prefix}{n:03d}", ("low", "high")[n % 2], n // 2 % 2, f"D{seed}-{n}") for n in numbers]
    write_table(folder / "labels.csv", ["patient_id", "msi", "label", "donor"], rows)
    return folder


@pytest.fixture(scope="session")
def smoke_test(shared):
    """One trial of one epoch, under a team's umask. One patient has a near-copy of another's file."""

    def build(folder):
        msi_cohort(folder / "cohort", range(40))
        write_features(folder / f"cohort/P002_{PRIVATE} copy.h5", tokens(0) + 0.002)
        before = os.umask(0o002)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAAMIL_CACHE", str(folder / "cache"))
            flags = {"label_column": "msi", "id_pattern": PATTERN, "trials": 1, "max_epochs": 1, "workers": 1}
            Workspace(folder).run(features=folder / "cohort", **flags)
        os.umask(before)

    return shared("smoke test", build)


@pytest.fixture
def study(smoke_test, tmp_path):
    return Workspace(shutil.copytree(smoke_test, tmp_path / "work")).study("cohort")


def test_the_stores_and_the_cache_are_closed_to_others_and_open_to_the_group(smoke_test):
    stored = [*smoke_test.glob("*.db"), smoke_test / "cache", *smoke_test.glob("cache/**/*")]
    stored += smoke_test.glob("mlruns/**/*")
    assert len(stored) > 100
    assert {path.stat().st_mode & 0o067 for path in stored} == {0o060}


def test_later_commands_read_cohorts_as_the_study_did(study, tmp_path):
    batch = msi_cohort(tmp_path / "batch", range(100, 112), seed=1)
    truth = ["low", "high"] * 6
    exported = study.export(tmp_path / "model")
    rows = Workspace(tmp_path / "elsewhere").predict(exported, batch)
    assert (list(rows.label), set(rows.images)) == (truth, {2})
    assert list(study.evaluate(batch).predictions.label) == truth
    assert study.evaluate(batch, relabel=batch / "labels.csv").amended is None

    write_table(batch / "labels.csv", ["patient_id", "label"], [(f"P{n}", n % 2) for n in range(100, 112)])
    assert study.predict(batch).label.isna().all()
    with pytest.raises(InputError, match='"msi"'):
        study.evaluate(batch, again=True)


def test_the_studys_own_people_are_no_external_test(study, tmp_path):
    again = shutil.copytree(study.workspace.folder / "cohort", tmp_path / "again")
    for path in again.glob("*.h5"):
        with h5py.File(path, "r+") as file:
            file["features"][...] += np.random.default_rng(0).normal(0, 0.001, (16, 16))
    with pytest.raises(InputError, match="knows 40 of them"):
        study.evaluate(again)
    assert len(study.predict(again)) == 32

    namesakes = msi_cohort(tmp_path / "namesakes", range(12), seed=2)
    same_donors = msi_cohort(tmp_path / "donors", range(12), seed=3, prefix="P9")
    (same_donors / "labels.csv").write_text((same_donors / "labels.csv").read_text().replace("D3-", "D0-"))
    for folder in (namesakes, same_donors):
        with pytest.raises(InputError, match=r"12 patients .*--different-people"):
            study.evaluate(folder)
    look = study.evaluate(namesakes, different_people=True)
    assert (look.look, len(look.predictions)) == (1, 12)


def test_settings_from_a_smoke_test_keep_the_hold_out_closed_until_they_are_typed(study, capsys):
    store = Store(study.workspace.folder)
    study.workspace.run(study="cohort", trials=10, workers=1)
    assert "Inherited from the stored study: --max-epochs 1." in capsys.readouterr().err
    assert store.looks() == []
    study.workspace.run(study="cohort", max_epochs=1, workers=1)
    assert store.looks() == ["1"]


def test_a_withdrawn_label_stops_a_resume(study):
    cohort = study.workspace.folder / "cohort"
    table = (cohort / "labels.csv").read_text()
    (cohort / "labels.csv").write_text(table.replace("P001,high", "P001,pending"))
    with pytest.raises(InputError, match="withdrawn: P001"):
        study.workspace.run(study="cohort", trials=2)


def test_corrected_coordinates_stop_a_resume(study):
    cohort = study.workspace.folder / "cohort"
    write_features(cohort / f"P001_{PRIVATE} 0.h5", tokens(2, 1), np.stack([np.arange(16), np.zeros(16)], axis=1))
    with pytest.raises(InputError, match="coordinates: P001"):
        study.workspace.run(study="cohort", trials=2)


def test_what_was_measured_stands_beside_the_verdicts_and_the_card_names_nobody(study, tmp_path, capsys):
    batch, page = msi_cohort(tmp_path / "batch", range(100, 102), seed=1), tmp_path / "review.html"
    study.predict(batch, review=page)
    assert "is not evaluated on the test set" in page.read_text()
    assert page.stat().st_mode & 0o007 == 0

    figures = study.evaluate().figures
    exported = study.export(tmp_path / "model")
    for workspace, model in ((study.workspace, "models:/raamil-cohort/1"), (Workspace(tmp_path / "other"), exported)):
        page.unlink()
        workspace.predict(model, batch, review=page)
        assert f"weighted F1 of {figures.value['weighted_f1']:.3f}" in page.read_text()
    card = (exported / "README.md").read_text()
    assert "share a near-copy" in card
    assert "refers nobody" in card
    assert not re.search(r"(?i)xyzzy|4471923|P0\d\d|D0-", card)

    store = Store(study.workspace.folder)
    metrics = store.runs("holdout")[0].data.metrics
    assert [metrics[f"holdout_pr_auc_{end}"] for end in ("low", "high")] == list(figures.loc["pr_auc", ["low", "high"]])
    assert "holdout_pr_auc_class_1" in metrics

    rows = read_table(study.workspace.folder / "cohort/labels.csv")
    trained_on = next(row for row in rows if store.splits()[row["patient_id"]]["fold"])
    trained_on["msi"] = {"low": "high", "high": "low"}[trained_on["msi"]]
    capsys.readouterr()
    study.evaluate(relabel=write_table(tmp_path / "new.csv", rows[0], [row.values() for row in rows]))
    assert f"development patients {trained_on['patient_id']}" in capsys.readouterr().err


def test_no_output_flag_changes_a_byte_of_any_input_or_store(study, tmp_path, monkeypatch):
    work, batch = study.workspace.folder, msi_cohort(tmp_path / "batch", range(100, 102), seed=1)
    others = msi_cohort(tmp_path / "others", range(200, 240), seed=2)
    inputs = tmp_path / "inputs"
    slide = write_slide(inputs / "slides/A/S1.tif", scan(300, 0.5, [(0, 0, 300, 300)]), 0.5)
    image = save(picture(0), inputs / "P100/region-1.png")
    save(picture(1), inputs / "S1-1-S1.png")
    (inputs / "P100/regions.csv").write_text("my,annotations\n")
    for name in ("space.toml", "weights.safetensors", "notes.html"):
        (inputs / name).write_text("mine")
    (inputs / "link.csv").symlink_to(work / "cohort/labels.csv")
    stored = [next(work.glob(f"mlruns/**/{name}")) for name in ("report.html", "predictions.csv", "model.safetensors")]
    files = [*stored, *work.glob("*.db"), next(work.glob(".raamil/*.lock")), slide, image, *inputs.glob("*.*")]
    files += [folder / "labels.csv" for folder in (work / "cohort", batch)] + [next(batch.glob("*.h5"))]
    folders = [inputs, work / "mlruns", work / "mlruns/new", work / ".raamil", work / "mlflow.db-journal"]
    commands = {
        "predict --out": lambda path: study.predict(batch, out=path),
        "predict --review": lambda path: study.predict(batch, review=path),
        "predict --heatmaps": lambda path: study.predict(batch, heatmaps=path),
        "predict --qupath": lambda path: study.predict(batch, qupath=path),
        "example --folder": lambda path: example(folder=path),
        "report --out": lambda path: study.report(path),
        "report --bundle": lambda path: study.report(bundle=path),
        "export --out": lambda path: study.export(path),
        "crossval --out": lambda path: study.workspace.crossval(features=others, trials=1, max_epochs=1, out=path),
        "check --out": lambda path: study.workspace.check(features=batch, out=path),
        "check --overviews": lambda path: study.workspace.check(inputs / "slides", overviews=path, labels=slides),
    }
    slides = write_table(inputs / "slides/labels.csv", ["patient_id", "label"], [("S1", "A")])
    assert {name.split()[1] for name in commands} == output_flags()
    study.predict(batch)  # The copied store learns its new place.
    monkeypatch.chdir(work)
    before = contents(tmp_path)
    for name, command in commands.items():
        for path in (*files, *folders):
            with suppress(InputError):
                command(path)
                pytest.fail(f"{name} took {path}")
    assert contents(tmp_path) == before


def output_flags():
    """Every option that takes a path and is no input. A new one must join the test above."""
    declared = [each.declared() for each in vars(options).values() if hasattr(each, "declared")]
    paths = {name for each in declared for name, option in each.items() if option.kind is Path}
    inputs = {"data", "features", "manifest", "labels", "weights", "config", "relabel", "annotations", "splits"}
    return {f"--{name}" for name in paths - inputs}


def test_the_command_offered_for_a_new_study_keeps_the_decision_options(study):
    cohort = study.workspace.folder / "cohort"
    choices = {"positive": ["high"], "sensitivity": 0.8, "class_order": ["low", "high"], "subgroups": ["label"]}
    study.workspace.run(features=cohort, workers=1, **choices)
    with pytest.raises(InputError, match="--class-order low high --subgroups label") as refusal:
        study.workspace.run(features=cohort, seed=1)
    assert "--positive high --sensitivity 0.8" in str(refusal.value)


def test_the_summary_is_the_same_when_it_is_read_again(study, tmp_path):
    study.evaluate(msi_cohort(tmp_path / "batch", range(100, 112), seed=1))
    first = study.summary
    assert "12 patients" in first
    assert study.summary == first


def test_the_summary_follows_a_study_that_has_moved_on(study):
    before = study.summary
    study.workspace.study(study.name).evaluate()
    assert "look 1" not in before
    assert "look 1" in study.summary


def test_a_full_disk_is_a_machine_error(study, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # It fails writes as a full disk does.
    try:
        with pytest.raises(MachineError, match="disk has room"):
            study.report(tmp_path / "report.html")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_record_numbers_that_name_the_holdout_stay_out_of_the_bundle(tmp_path):
    cohort = msi_cohort(tmp_path / "cohort", range(20))
    flags = {"label_column": "msi", "id_pattern": PATTERN, "trials": 1, "max_epochs": 1, "workers": 1}
    study = Workspace(tmp_path).run(features=cohort, holdout_where=["donor=D0-10", "D0-11"], **flags)
    study.report(bundle=tmp_path / "bundle")
    texts = "".join(path.read_text() for path in tmp_path.glob("bundle/*.md"))
    assert "donor" in texts
    assert "D0-1" not in texts
