import json
import shutil
import subprocess
from pathlib import Path

from mlflow.entities import ViewType
from PIL import Image

from raamil.cohort.patients import Reading
from search.holdout.record import Record
from search.study.plan import Enrolled, Plan
from search.study.stored import LatestRequest
from tests.cohorts import AWKWARD, TWO_CLASSES, add_patients, picture, read_table, save, write_table
from tests.pauses import Pause
from tests.processes import Command, environment, run
from tests.stores import Store


def test_a_month_of_work_spends_the_holdout_once(empty, flags):
    def places(study):
        return {name: (row["split"], row["fold"]) for name, row in Store(empty, study).splits().items()}

    smoke = run(empty, "run", *flags, "--trials", 2)
    store, sides = Store(empty), places("cohort")
    held = [name for name, (side, _) in sides.items() if side == "holdout"]
    assert "will not open the hold-out" in smoke.err
    assert "is not evaluated" in smoke.out
    assert "python -m search.evaluate --study cohort\n" in smoke.out
    assert (len(store.versions()), store.looks()) == (1, [])
    early = run(empty, "predict", "models:/raamil-cohort@champion", "cohort", "--out", "early.csv")
    assert f"still closed: {', '.join(held)}" in early.err
    assert {row["patient_id"] for row in read_table(empty / "early.csv")} == sides.keys() - held

    assert "will open the hold-out" in run(empty, "run", *flags, "--trials", 10).err
    assert store.looks() == ["1"]
    assert "scored before" in run(empty, "run", *flags, "--trials", 12).err
    assert len({version.tags["trial"] for version in store.versions()}) == len(store.versions())

    # Two corrected labels, renamed files, a renamed patient, new patients, and the look's run deleted for good.
    cohort, trained = empty / "cohort", next(name for name in sides if name not in held)
    rows = [list(row.values()) for row in read_table(cohort / "labels.csv")]
    for row in rows:
        row[1] = AWKWARD[AWKWARD.index(row[1]) - 1] if row[0] in (held[0], trained) else row[1]
        row[0] = "renamed" if row[0] == held[1] else row[0]
    write_table(cohort / "labels.csv", ["patient_id", "label", "site"], rows)
    (cohort / "images" / held[1]).rename(cohort / "images/renamed")
    sides["renamed"] = sides.pop(held[1])
    for path in list(cohort.glob("images/*/0.png")):
        path.rename(path.with_name("z.png"))
    add_patients(cohort, range(36, 48), AWKWARD)
    look = store.runs("holdout")[0].info.run_id
    store.client.delete_run(look)
    uri = f"sqlite:///{empty}/mlflow.db"
    subprocess.run(
        ["mlflow", "gc", "--backend-store-uri", uri, "--run-ids", look],
        env=environment(MLFLOW_TRACKING_URI=uri),
        check=True,
    )
    assert store.runs("holdout", ViewType.ALL) == []

    assert "12 patients are new" in run(empty, "check", "--data", "cohort").out
    assert "search.evaluate --study cohort --data cohort" in run(empty, "run", *flags, code=2).err
    assert "scored before" in run(empty, "run", *flags, "--study", "second", "--trials", 10).err
    second = Store(empty, "second")
    assert sides.items() < places("second").items()
    assert (
        'hold-out of "second", which is still closed' in run(empty, "predict", "models:/raamil-cohort/1", "cohort").err
    )
    for study in ("cohort", "second"):
        assert "--again" in run(empty, "evaluate", "--study", study, code=2).err
    assert store.looks() == second.looks() == []

    assert "8 of these patients were scored before" in run(empty, "evaluate", "--study", "second", "--again").out
    assert second.looks() == ["2"]
    report = second.path(second.runs("study")[0], "report.html").read_text()
    assert all(
        text in report for text in ("Never scored before", "Other studies on these patients: cohort", "Other looks")
    )


def test_of_two_studies_started_together_one_takes_look_1(empty, flags):
    words = ["run", *flags, "--trials", 10, "--study"]
    first, second = (Command(empty, *words, name, pause=Pause("will open the hold-out")) for name in ("one", "two"))
    first.paused()
    second.paused()
    assert "already running" in run(empty, "run", *flags, "--study", "one", code=2).err
    second.resume()
    first.resume().finish()
    second.finish()
    assert Store(empty, "one").looks() + Store(empty, "two").looks() == ["1"]
    assert Store(empty, "one").splits() == Store(empty, "two").splits()


def test_an_external_cohort_is_a_look_of_its_own_without_the_known_patients(copied):
    outside = add_patients(copied.folder / "outside", [0, 1, *range(100, 109)], AWKWARD)
    words = ["evaluate", "--study", "cohort", "--data", outside]
    assert "the study knows them: pat000, pat001" in run(copied.folder, *words).err
    (look,) = copied.runs("external")
    assert (look.data.tags["look"], len(copied.table(look, "predictions.csv"))) == ("2", 9)
    report = copied.path(copied.runs("study")[0], "report.html").read_text()
    assert "already knows them: pat000, pat001" in report
    assert "--again" in run(copied.folder, *words, code=2).err

    shutil.rmtree(outside)
    add_patients(outside, range(200, 203), ["other"])
    assert 'no class "other"' in run(copied.folder, *words, code=2).err
    assert (len(copied.runs("external")), copied.looks()) == (1, ["1"])


def turned_copy(cohort, folder):
    shutil.copytree(cohort, folder)
    for path in folder.glob("images/*/*.png"):
        Image.open(path).rotate(90).save(path.with_suffix(".jpg"), quality=90)
        path.unlink()
    return folder


def test_a_recompressed_copy_is_no_external_cohort(copied):
    outside = turned_copy(copied.folder / "cohort", copied.folder / "outside")
    words = ["evaluate", "--study", "cohort", "--data"]
    assert "it knows 36 of them" in run(copied.folder, *words, outside, code=2).err
    assert copied.runs("external") == []
    checked = json.loads(run(copied.folder, "check", "--data", outside, "--json").out)["patients"]
    places = {row["patient_id"]: (row["split"], "" if row["fold"] is None else str(row["fold"])) for row in checked}
    assert places == {name: (row["split"], row["fold"]) for name, row in copied.splits().items()}


def test_a_known_id_with_new_images_needs_a_flag(copied):
    outside = turned_copy(copied.folder / "cohort", copied.folder / "outside")
    words = ["evaluate", "--study", "cohort", "--data"]
    add_patients(outside, range(100, 103), AWKWARD)
    for index in range(2):
        save(picture([999, index]), outside / f"images/pat007/{index}.jpg")
    assert "has too: pat007." in run(copied.folder, *words, outside, code=2).err
    words.insert(1, "--different-people")
    run(copied.folder, *words, outside)
    (look,) = copied.runs("external")
    scored = [row["patient_id"] for row in copied.table(look, "predictions.csv")]
    assert scored == ["pat007", "pat100", "pat101", "pat102"]
    assert "With --different-people" in copied.path(copied.runs("study")[0], "report.html").read_text()
    again = turned_copy(outside, copied.folder / "again")
    assert "4 of these 4 patients were scored before" in run(copied.folder, *words, again, code=2).err


def plan(name, *folds, synthetic=False):
    members = [Enrolled(f"{name}{n}", "A", "", fold, *[[f"{name}{n}"]] * 3, []) for n, fold in enumerate(folds)]
    return Plan(name, name, synthetic, TWO_CLASSES, members, [], "", "", "", {})


def test_when_a_run_leaves_the_holdout_closed():
    claim = {"id": "x", "number": 1, "level": "holdout", "study": "a", "study_id": "a", "version": 1, "trial": 0}
    claimed = [{"look": claim | {"date": "", "hashes": ["a0"], "scored_before": [False], "trained_before": [False]}}]
    claimed[0]["likenesses"] = {}
    finished = [*claimed, {"finished": "x", "figures": {"accuracy": 1.0}, "likenesses": {}}]

    def why(entries, study, trials=10, no_holdout=False):
        return Record(entries).why_closed(study, LatestRequest(trials, no_holdout, None, "", None))

    assert why([], plan("a", None, 0)) is None
    assert "smoke test" in why([], plan("a", None, 0), trials=9)
    assert why([], plan("a", None, 0, synthetic=True), trials=1) is None
    tutorial = LatestRequest(4, False, Reading(Path("smears")), "", None)
    assert "smoke test" in Record([]).why_closed(plan("a", None, 0, synthetic=True), tutorial)
    assert "--no-holdout" in why([], plan("a", None, 0), no_holdout=True)
    assert why(claimed, plan("a", None, 0)) is None  # An interrupted look is to be finished.
    assert "scored before" in why(finished, plan("a", None, 0))
    assert "scored before" in why(finished, plan("a", 0, None))  # Another split seed is no fresh start.
    assert why(finished, plan("b", None, 0)) is None
    assert Record(finished).looks_around(plan("b", None, 0)) == []
