"""The review page in a real browser, and the ways from its answers and QuPath's back to a study."""

import csv
import json
import random
import shutil
from types import SimpleNamespace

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
from raamil.stats.operating_point import OperatingPoint, Target
from search import IncompletePrediction, Workspace
from search.reporting.kinds import classes
from tests.cohorts import AWKWARD, picture, read_table, save
from tests.search.reporting.firefox import eventually, firefox
from tests.stores import Store

HOSTILE = "=<img src=x onerror=alert(1)>"
NOTE = '=cmd|"x" </textarea><b>,\nsecond line'


@pytest.fixture(scope="session")
def pages(shared, reference):
    """A page of new patients, the same with one more, and two of the study's own."""

    def build(folder):
        for number, name in enumerate(["one", HOSTILE, "three"]):
            save(picture([200, number], number, (640, 480)), folder / "new" / name / "<i>field.png")
        save(Image.new("RGB", (32, 32), (240, 240, 240)), folder / "new/zglass/0.png")
        save(picture(7), folder / "new/broken/0.png").write_bytes(b"\x89PNG\r\n")
        study = Workspace(shutil.copytree(reference.folder, folder / "study")).study("cohort")
        with pytest.raises(IncompletePrediction):
            study.predict(folder / "new", review=folder / "new.html", regions=3, mpp=0.25, typical_cells=True)
        save(picture(8).resize((6000, 1500)), folder / "new/large/0.jpg")
        (folder / "more").mkdir()
        with pytest.raises(IncompletePrediction):
            study.predict(folder / "new", review=folder / "more/new.html", regions=3)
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


def saved(page, folder, kind="marks"):
    with page.expect_download() as download:
        page.click(f"[data-save={kind}]")
    path = folder / download.value.suggested_filename
    download.value.save_as(path)
    expect(page.locator("#saved")).to_contain_text(f"Saved {path.name}")
    return path


def answers(page):
    """What the browser keeps, by the key of the region, diagnosis or note."""
    kept = {key.split(" ", 2)[2]: value for key, value in page.evaluate("({...localStorage})").items()}
    return {key: json.loads(value) for key, value in kept.items() if key.endswith(("mark", "diagnosis", "note"))}


def labels(case):
    return case.locator(".answer output").all_text_contents()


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
    case.locator(".pin .badge").nth(1).click()
    expect(page.locator("dialog figcaption")).to_contain_text("<i>field.png")
    expect(page.locator("dialog .badge")).to_have_text("2")
    expect(page.locator("dialog .scale-bar")).to_have_text("50 µm")
    bar, whole = (page.locator(f"dialog {part}").bounding_box()["width"] for part in (".scale-bar", "img"))
    assert whole > 3 * small
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 640)
    assert bar / whole == pytest.approx(50 / 0.25 / 640, abs=0.005)
    left, top, width, height = map(int, page.get_attribute("dialog .crop", "data-box").split())
    page.click("dialog .crop", position={"x": whole / 4, "y": whole * height / width / 2})
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog .badge")).to_have_text("3")
    page.keyboard.press("Escape")
    expect(case.locator(".heat")).to_be_visible()
    page.keyboard.press("h")
    expect(case.locator(".heat")).to_be_hidden()
    ((_, _, x, y, label, _),) = rows_of(saved(page, tmp_path))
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
    diagnoses = saved(page, tmp_path, "diagnoses")
    marks = saved(page, tmp_path)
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
    diagnoses = saved(page, tmp_path, "diagnoses")
    marks = saved(page, tmp_path)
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
    assert [row[0] for row in rows_of(saved(page, tmp_path))] == ["one"]


WATCH = """for (const name of ["pointerdown", "keydown"]) addEventListener(name, ({target}) => {
    const about = document.querySelector("dialog[open] .region") ?? target.closest("[data-key]");
    window.touched ??= about?.dataset.key ?? "";
}, true)"""
TARGETS = ".region .close-up, [data-answer], .answer input, .pin .badge, [data-move], [data-step], #close, textarea"
KEYS = [*"ccxxrdnpha", "Enter", "Enter", "Escape", "ArrowLeft", "ArrowRight", "ArrowDown", "Tab"]


@pytest.mark.parametrize("seed", range(2))
def test_random_clicks_and_keys_change_only_the_answer_acted_on_and_undo_restores_it(pages, page, seed):
    page.goto((pages / "new.html").as_uri())
    page.evaluate(WATCH)
    page.click("tr[data-patient=one]")
    rng = random.Random(seed)
    history = [{}]
    last_changed = set()
    for _ in range(120):
        typing = page.evaluate(
            "window.touched = null, document.querySelector('input:focus')?.closest('.region')?.dataset.key"
        )
        scope = "dialog" if page.is_visible("dialog") else "article.current"
        if rng.random() < 0.6:
            page.keyboard.press(rng.choice(KEYS))
            may_change = True
        else:
            target = rng.choice(page.locator(scope).locator(TARGETS).all())
            may_change = scope == "dialog" or target.get_attribute("data-answer")
            target.click(click_count=rng.choice([1, 2]), force=True)
        now = answers(page)
        changed = {key for key in now | history[-1] if now.get(key) != history[-1].get(key)}
        assert changed <= {typing, may_change and page.evaluate("window.touched")}
        if changed == last_changed and any(key.endswith("note") for key in changed):
            history.pop()
        if changed:
            history.append(now)
            last_changed = changed
    assert len(history) > 10
    page.keyboard.press("Escape")
    for earlier in reversed(history):
        for _ in range(2):  # One click can both end a typed class and press a button.
            if answers(page) != earlier:
                page.keyboard.press("z")
        assert answers(page) == earlier


@pytest.mark.parametrize(
    "keys",
    [["ArrowLeft", "Enter", "Escape"], ["n"], ["ArrowLeft", "r", "Enter"], ["d", "ArrowDown", "n"], []],
    ids=["closing", "last patient", "class box", "diagnosis", "last region"],
)
def test_the_focus_is_never_left_on_an_answer_for_the_next_key_to_replace(pages, page, keys):
    page.goto((pages / "new.html").as_uri())
    case = choose(page, "three")
    for key in [*"xxx", *keys, "c"]:
        page.keyboard.press(key)
    assert labels(case) == ["Normal"] * 3
    assert bool(case.locator("select").input_value()) == ("d" in keys)


def test_a_double_click_on_a_rejected_picture_only_enlarges_it(pages, page):
    page.goto((pages / "new.html").as_uri())
    case = choose(page, "one")
    page.keyboard.type("x")
    case.locator(".close-up").first.dblclick()
    expect(page.locator("dialog h2")).to_have_text("one")
    assert labels(case) == ["Normal", "", ""]


def test_numbers_in_one_place_each_open_their_own_region(pages, page):
    page.goto((pages / "new.html").as_uri())
    page.add_style_tag(content=".pin { inset: 40% !important; width: 9px !important; height: 9px !important; }")
    case = choose(page, "one")
    for number in "123":
        case.locator(".pin .badge", has_text=number).click()
        expect(page.locator("dialog .badge")).to_have_text(number)
        page.keyboard.press("Escape")


def test_a_withdrawn_mark_forgets_its_place(pages, page):
    page.goto((pages / "new.html").as_uri())
    case = choose(page, "one")
    page.keyboard.type("c")
    at_the_ring = answers(page)
    case.locator(".close-up").first.click()
    page.click("dialog .crop", position={"x": 9, "y": 9})
    assert answers(page) != at_the_ring
    page.click("dialog [data-answer=confirm]")
    page.keyboard.press("c")
    assert answers(page) == at_the_ring


def test_answers_outlast_one_more_patient_whose_large_regions_are_shown_whole(pages, page):
    page.goto((pages / "new.html").as_uri())
    choose(page, "three")
    page.keyboard.type("xc")
    page.goto((pages / "more/new.html").as_uri())
    assert labels(choose(page, "three")) == ["Normal", "Abnormal", ""]
    for picture_of_region in choose(page, "large").locator(".crop").all():
        assert picture_of_region.get_attribute("data-box") == "0 0 6000 1500"


def test_saved_files_load_whole_replace_no_answer_and_name_what_does_not_fit(pages, page, tmp_path):
    page.goto((pages / "new.html").as_uri())
    case = choose(page, HOSTILE)
    page.keyboard.type("xr=a,b\n\n")
    page.click("dialog .crop", position={"x": 9, "y": 9})
    page.keyboard.press("Escape")
    case.locator("select").select_option("=1+1")
    case.locator("textarea").fill(NOTE)
    given = answers(page)
    files = [saved(page, tmp_path, kind) for kind in ("marks", "diagnoses")]
    page.evaluate("localStorage.clear()")
    page.set_input_files("#files", files)
    expect(page.locator("#saved")).to_contain_text("2 loaded")
    assert answers(page) == given

    case.get_by_text("Confirm").first.click()
    with files[0].open("a") as file:
        file.write("stranger,0.png,1,1,Normal,yes")
    page.set_input_files("#files", [files[0], pages / "study/cohort/labels.csv"])
    for words in ("3 already answered", "1 not asked", "labels.csv was not loaded"):
        expect(page.locator("#saved")).to_contain_text(words)
    assert labels(case)[0] == "Abnormal"


def test_firefox_saves_both_files_and_a_moved_page_loads_them(pages, need, tmp_path):
    program = need(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox")
    with firefox(program, tmp_path) as browser:
        browser.send("Navigate", url=(pages / "new.html").as_uri())
        browser.on("tr[data-patient=one] a", "ElementClick")
        browser.on("article.current [data-answer=reject]", "ElementClick")
        browser.on("article.current option:last-child", "ElementClick")
        for kind in ("marks", "diagnoses"):
            browser.on(f"[data-save={kind}]", "ElementClick")
        eventually(lambda: sum(path.stat().st_size > 0 for path in tmp_path.glob("*.csv")) == 2)
        files = sorted(tmp_path.glob("*.csv"))
        assert [row[0] for path in files for row in rows_of(path)] == ["one", "one"]
        browser.send("Navigate", url=shutil.copy(pages / "new.html", tmp_path / "moved.html").as_uri())
        browser.on("#files", "ElementSendKeys", text="\n".join(map(str, files)))
        assert eventually(lambda: browser.on("#saved", "GetElementText")).count("1 loaded") == 2
        assert browser.on("#progress", "GetElementText") == "4 of 5 still to do"


@pytest.mark.parametrize(("chance", "words"), [(0.46, "Unsure: Ill or Well"), (0.54, "Suggests Ill")])
def test_only_a_diagnosis_that_is_likelier_than_not_is_suggested(chance, words):
    output = np.array([0.6, 0.4])
    columns = Classes(["Ill", "Well"]).columns(output[None]) | {"prediction": "Ill"}
    decision = {"status": "ok", "calibrated_Ill": chance, "calibrated_Well": 1 - chance}
    prediction = Prediction(output, columns | decision, {})
    assert classes.verdict(prediction, SimpleNamespace(operating_point=None), {}).words == words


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
    decision = {"status": "ok", "calibrated_Healthy": 0.8, "calibrated_OSCC": 0.2, "risk": 0.2, "refer": True}
    output = np.array([0.8, 0.2])
    prediction = Prediction(output, Classes(["Healthy", "OSCC"]).columns(output[None]) | decision, {})
    rules = SimpleNamespace(operating_point=OperatingPoint(Target(["OSCC"], 0.9), 0.1, 20))
    verdict = classes.verdict(prediction, rules, {})
    assert verdict.words == "Refer"
    assert "OSCC is 20%, at or above the threshold of 10%. The model leans to Healthy, but" in verdict.reason
