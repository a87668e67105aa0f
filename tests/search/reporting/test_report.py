import re
import shutil

import pytest

from raamil.outcomes.classes import Classes
from search.models.cv_summary import CrossValidated, Summary
from search.reporting.model_words import words_of
from tests.cohorts import AWKWARD
from tests.processes import run


@pytest.fixture
def page(browser):
    return browser.new_page(viewport={"width": 1500, "height": 900})


def test_the_report_is_rebuilt_to_the_byte_without_the_cohort(reference, copied, tmp_path):
    shutil.rmtree(copied.folder / "cohort")
    run(copied.folder, "report", "--study", "cohort", "--out", tmp_path / "report.html", fresh=True)
    assert (tmp_path / "report.html").read_bytes() == reference.path(
        reference.runs("study")[0], "report.html"
    ).read_bytes()
    assert (len(copied.runs()), copied.looks()) == (len(reference.runs()), ["1"])


def test_the_report_is_whole_in_a_browser_with_no_network(reference, page):
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))  # A blocked request shows here.
    page.goto(reference.path(reference.runs("study")[0], "report.html").as_uri())
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == page.locator("figure").count() == 14
    assert min(widths) > 0
    assert ([url for url in requested if not url.startswith("data:")], complaints) == ([page.url], [])

    for fold in page.locator("summary").all():
        fold.click()
    text, figures = page.inner_text("body"), reference.runs("holdout")[0].data.metrics
    assert f"weighted F1 of {figures['holdout_weighted_f1']:.3f}" in page.inner_text("#summary")
    for expected in (
        *AWKWARD,
        "Vanilla MIL",
        "Logistic regression",
        "Majority class",
        "north",
        "favours RAA",
        "cc0-1.0",
    ):
        assert expected in text
    assert not re.search(r"\bnan\b", text)


def test_the_first_screen_holds_the_verdict_in_at_most_120_words(reference, browser):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(reference.path(reference.runs("study")[0], "report.html").as_uri())
    rows = reference.table(reference.runs("holdout")[0], "predictions.csv")
    right = sum(row["label"] == row["prediction"] for row in rows)
    text, box = page.inner_text("#summary"), page.locator("#summary").bounding_box()
    assert f"the right diagnosis for {right} of {len(rows)} patients" in text
    assert len(text.split()) <= 120
    assert box["y"] + box["height"] <= 800


def test_a_table_keeps_its_number_when_sections_unfold(reference, page):
    page.goto(reference.path(reference.runs("study")[0], "report.html").as_uri())
    numbers = page.locator("caption b").all_text_contents()
    assert numbers == [f"Table {number + 1}." for number in range(page.locator("table").count())] != []


def test_the_ablation_of_a_blend_is_not_called_plain_vanilla_mil():
    rows = [CrossValidated(name, {}) for name in ("raa", "vanilla")]
    assert words_of(Summary(0, 1, rows), Classes)["vanilla"].phrase == "vanilla MIL"
    assert words_of(Summary(0, 1, rows, ["linear"]), Classes)["vanilla"].phrase == "vanilla MIL with the linear member"
