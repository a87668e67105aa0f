"""The review page in a real browser, and the ways from its answers and QuPath's back to a study."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from raamil import InputError
from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.ensemble import Prediction
from raamil.marks.annotations import read_marks
from raamil.outcomes.classes import Classes
from raamil.stats.decisions import Decision
from raamil.stats.operating_point import OperatingPoint, Target
from search import IncompletePrediction, Workspace
from search.reporting.review.verdicts import verdict_of
from tests.cohorts import AWKWARD, picture, read_table, save
from tests.stores import Store

HOSTILE = "=<img src=x onerror=alert(1)>"
NOTE = '=cmd|"x" </textarea><b>,\nsecond line'


@pytest.fixture(scope="session")
def pages(shared, reference):
    """One page of new patients, and two of the study's own."""

    def build(folder):
        for number, name in enumerate(["one", HOSTILE, "three"]):
            save(picture([200, number], number, (640, 480)), folder / "new" / name / "<i>field.png")
        save(Image.new("RGB", (32, 32), (240, 240, 240)), folder / "new/zglass/0.png")
        save(picture(7), folder / "new/broken/0.png").write_bytes(b"\x89PNG\r\n")
        study = Workspace(shutil.copytree(reference.folder, folder / "study")).study("cohort")
        with pytest.raises(IncompletePrediction):
            study.predict(folder / "new", review=folder / "new.html", regions=3, mpp=0.25, typical_cells=True)
        for name in ("own", "second"):
            study.predict(reference.folder / "cohort", review=folder / f"{name}.html", qupath=folder / "qupath")

    return shared("pages", build)


@pytest.fixture
def page(browser):
    """It fails a test in which the page makes a request, opens an alert or complains."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on(
        "request", lambda request: request.url.startswith(("data:", "file:", "blob:")) or faults.append(request.url)
    )
    for event in ("console", "pageerror", "dialog"):
        page.on(event, faults.append)
    yield page
    assert list(map(str, faults)) == []


def listed(page):
    return page.locator("#worklist tbody tr:visible th").all_inner_texts()


def choose(page, patient):
    page.fill("#search", patient)
    page.keyboard.press("Enter")
    expect(page.locator("article:visible h2")).to_have_text(patient)
    return page.locator("article:visible")


def saved(page, folder):
    downloads = []
    page.on("download", lambda download: downloads.append(download))
    with page.expect_download(lambda download: download.suggested_filename.startswith("diagnoses")):
        page.click("#save")
    paths = [folder / download.suggested_filename for download in downloads]
    for download, path in zip(downloads, paths, strict=True):
        download.save_as(path)
    return sorted(paths)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1:]


def test_the_list_has_everyone_and_can_be_searched_filtered_and_sorted(pages, page):
    page.goto((pages / "new.html").as_uri())
    assert listed(page)[0] == "broken"
    assert sorted(listed(page)) == sorted(["broken", "zglass", "one", "three", HOSTILE])
    expect(page.locator("article:visible")).to_contain_text("0.png")
    expect(page.locator("article:visible .tag")).to_have_text("No verdict")
    page.click("[data-sort=patient]")
    assert listed(page) == [HOSTILE, "broken", "one", "three", "zglass"]
    page.select_option("#filter", "Blank")
    assert listed(page) == ["zglass"]
    page.select_option("#filter", "")
    page.fill("#search", "THR")
    assert listed(page) == ["three"]
    expect(page.locator("#forgetful")).to_be_hidden()
    expect(page.locator("#top")).to_contain_text("images of the study's development patients")
    assert page.locator("#typical figcaption").all_inner_texts() == sorted(AWKWARD)


def test_a_region_opens_large_in_its_surroundings_where_a_click_marks_a_cell(pages, page, tmp_path):
    page.goto((pages / "new.html").as_uri())
    case = choose(page, HOSTILE)
    assert (case.locator(".region").count(), case.locator(".pin").all_inner_texts()) == (3, ["1", "2", "3"])
    small = case.locator(".close-up").first.bounding_box()["width"]
    case.locator(".close-up").nth(1).click()
    expect(page.locator("dialog figcaption")).to_contain_text("<i>field.png")
    expect(page.locator("dialog .badge")).to_have_text("2")
    expect(page.locator("dialog .scale-bar")).to_have_text("20 µm")
    bar, whole = (page.locator(f"dialog {part}").bounding_box()["width"] for part in (".scale-bar", "img"))
    assert whole > 3 * small
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 576)
    assert bar / whole == pytest.approx(20 / 0.25 / 576, abs=0.005)
    left, top, width, height = map(int, page.get_attribute("dialog .crop", "data-box").split())
    page.click("dialog .crop", position={"x": whole / 4, "y": whole * height / width / 2})
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog .badge")).to_have_text("3")
    page.keyboard.press("Escape")
    expect(case.locator(".heat")).to_be_visible()
    page.keyboard.press("h")
    expect(case.locator(".heat")).to_be_hidden()
    ((_, _, x, y, label, _),) = rows_of(saved(page, tmp_path)[1])
    assert (int(x), int(y), label) == (
        pytest.approx(left + width / 4, abs=2),
        pytest.approx(top + height / 2, abs=2),
        "Abnormal",
    )


def test_text_that_looks_like_markup_or_a_formula_stays_text_in_the_saved_files(pages, page, tmp_path):
    page.goto((pages / "new.html").as_uri())
    case = choose(page, HOSTILE)
    case.locator("input").first.fill("@<b>ring")
    case.locator("select").select_option("=1+1")
    case.locator("textarea").fill(NOTE)
    page.reload()
    expect(page.locator("article:visible textarea")).to_have_value(NOTE)
    diagnoses, marks = saved(page, tmp_path)
    assert rows_of(diagnoses) == [[f"'{HOSTILE}", "'=1+1", f"'{NOTE}"]]
    assert [(row[0], row[1], row[4]) for row in rows_of(marks)] == [(f"'{HOSTILE}", "<i>field.png", "'@<b>ring")]


def test_answers_outlast_a_reload_stay_on_their_page_and_train_a_study(pages, page, copied, tiny, tmp_path):
    splits = copied.splits()
    taught, held_out = (next(n for n in splits if splits[n]["split"] == side) for side in ("development", "holdout"))
    other_label = next(name for name in AWKWARD if name != splits[held_out]["label"])
    page.goto((pages / "own.html").as_uri())
    choose(page, held_out).locator("select").select_option(other_label)
    case = choose(page, taught)
    page.keyboard.type("crLSIL\n")
    case.get_by_text("Reject").nth(2).click()
    page.reload()
    expect(page.locator("tr.current .state")).to_have_text(f"3 of {case.locator('.region').count()}")
    expect(page.locator("#progress")).to_have_text("35 of 36 still to do")
    page.check("#to-do")
    assert set(splits) - set(listed(page)) == {held_out}
    diagnoses, marks = saved(page, tmp_path)
    assert [(row[0], row[4]) for row in rows_of(marks)] == [(taught, each) for each in ("Abnormal", "LSIL", "Normal")]
    page.goto((pages / "second.html").as_uri())
    expect(page.locator("#progress")).to_have_text("36 of 36 still to do")

    workspace = Workspace(copied.folder)
    workspace.study("cohort").evaluate(relabel=diagnoses)
    assert "changed 1 label" in workspace.study("cohort").summary
    options = {"study": "again", "encoder": tiny, "preset": "auto", "trials": 1, "max_epochs": 1}
    again = workspace.run(copied.folder / "cohort", annotations=marks, **options)
    assert "favours that model" in again.summary
    assert "Detector (gives the regions)" in again.report().read_text()
    assert Store(copied.folder, "again").champion()


def test_a_browser_that_keeps_nothing_is_named_at_the_start_and_can_still_save(pages, page, tmp_path):
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied'); }})")
    page.goto((pages / "new.html").as_uri())
    expect(page.locator("#forgetful")).to_be_visible()
    choose(page, "one")
    page.keyboard.press("c")
    assert [row[0] for row in rows_of(saved(page, tmp_path)[1])] == ["one"]


def test_regions_go_to_qupath_and_answers_come_back_and_are_never_replaced(pages, tmp_path):
    folder = shutil.copytree(pages / "qupath", tmp_path / "qupath")
    work = shutil.copytree(pages / "study", tmp_path / "study")
    cohort = work / "cohort"
    study = Workspace(work).study("cohort")
    study.predict(cohort, qupath=folder, heatmaps=tmp_path / "maps", regions=2)
    top = read_table(tmp_path / "maps/pat003/regions.csv")[0]
    path = folder / "pat003" / top["image"].rpartition("/")[2].replace(".png", ".geojson")
    document = json.loads(path.read_text())
    first, box = document["features"][0], tuple(int(top[side]) for side in ("left", "top", "right", "bottom"))
    assert sum(len(json.loads(each.read_text())["features"]) for each in path.parent.iterdir()) == 2
    assert first["properties"]["classification"] == {"name": "Unreviewed", "color": [255, 200, 0]}
    assert list(first["properties"]["measurements"].values()) == pytest.approx([float(top["evidence"])], abs=1e-3)
    with pytest.raises(InputError, match="no usable mark"):
        read_marks(folder, audit(Reading(cohort)), (), ())

    first["properties"]["classification"]["name"] = "HSIL"
    path.write_text(json.dumps(document))
    ((patient, (mark,)),) = read_marks(folder, audit(Reading(cohort)), (), ()).by_patient.items()
    assert (patient, mark.box, mark.normal, mark.suggested) == ("pat003", box, False, True)
    with pytest.raises(InputError, match=path.name):
        study.predict(cohort, qupath=folder)
    assert json.loads(path.read_text()) == document


def test_a_referral_against_the_prediction_is_reconciled():
    decision = Decision("ok", {"Healthy": 0.8, "OSCC": 0.2}, risk=0.2, refer=True)
    output = np.array(list(decision.calibrated.values()))
    columns = Classes(list(decision.calibrated)).columns(output[None]) | {"prediction": "Healthy"}
    prediction = Prediction(output, columns, {}, decision)
    verdict = verdict_of(prediction, OperatingPoint(Target(["OSCC"], 0.9), 0.1, 20), [])
    assert verdict.words == "Refer"
    assert "OSCC is 20%, at or above the threshold of 10%. The model leans to Healthy, but" in verdict.reason
