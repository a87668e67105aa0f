import re
import shutil

import pytest

from raamil.stats.intervals import Estimate
from search.models.cv_summary import CrossValidated, Summary
from search.reporting.model_words import words_of
from search.reporting.sentences import comparison_sentences, edge_warnings, gain_sentence, skill_sentence
from search.study.space import build_space
from tests.cohorts import AWKWARD
from tests.processes import run


@pytest.fixture
def page(browser):
    return browser.new_page(viewport={"width": 1500, "height": 900})


def test_the_report_is_rebuilt_to_the_byte_without_the_cohort(reference, copied, tmp_path):
    shutil.rmtree(copied.folder / "cohort")
    run(copied.folder, "report", "--study", "cohort", "--out", tmp_path / "report.html")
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
    assert len(widths) == page.locator("figure").count() == 10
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


def test_a_search_that_gained_nothing_says_so():
    assert gain_sentence(Estimate(0.05, 0.01, 0.1), 0).startswith("The search gained over trial 0")
    assert gain_sentence(Estimate(0.01, -0.02, 0.05), 0).startswith("The search gained nothing that can be shown over")
    assert gain_sentence(Estimate(-0.01, -0.05, 0.02), 1).startswith("The search gained nothing over trial 1")


def test_skill_is_claimed_only_with_evidence():
    assert "better than chance" in skill_sentence(0.049)
    assert skill_sentence(0.05).startswith("No skill")


def test_a_win_is_claimed_only_with_evidence():
    gaps = {
        "vanilla MIL": Estimate(0.2, 0.0, 0.4),
        "logistic regression": Estimate(-0.2, -0.3, -0.1),
        "the majority class": Estimate(0.3, 0.1, 0.5),
    }
    won, lost, tied = comparison_sentences(gaps, p_value=0.01)
    assert "beat" not in " ".join(comparison_sentences(gaps, p_value=0.2))
    assert "beat the majority class" in won
    assert "worse than logistic regression" in lost
    assert "cannot be told apart from vanilla MIL" in tied


def test_a_best_value_at_the_edge_of_its_range_is_flagged():
    middle = {"kernel_size": 5, "focal_gamma": 2, "label_smoothing": 0.1, "learning_rate": 5e-5}
    assert edge_warnings(build_space({}), middle) == []
    upper, lower = edge_warnings(build_space({}), middle | {"kernel_size": 7, "learning_rate": 2.1e-5})
    assert "kernel_size, 7, lies at the upper" in upper
    assert "learning_rate, 2.1e-05, lies at the lower" in lower


def test_the_ablation_of_a_blend_is_not_called_plain_vanilla_mil():
    rows = [CrossValidated(name, {}) for name in ("raa", "vanilla")]
    assert words_of(Summary(0, 1, rows))["vanilla"].phrase == "vanilla MIL"
    assert words_of(Summary(0, 1, rows, ["linear"]))["vanilla"].phrase == "vanilla MIL with the linear member"
