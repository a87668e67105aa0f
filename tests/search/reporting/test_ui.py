"""What a new user sees in MLflow: each printed link, in a new browser profile of 1280 x 800."""

import base64
import re
import shutil
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect

from search.stores.locations import RECORD_EXPERIMENT
from tests.cohorts import add_patients
from tests.processes import answers, free_port, run, server, wait_for
from tests.stores import Store

expect.set_options(timeout=90_000)

SEARCHED = ["kernel_size", "focal_gamma", "label_smoothing", "learning_rate"]
# The table's cells that a reader can see the start of, by row and column.
CELLS_IN_SIGHT = """() => [...document.querySelectorAll('[row-index] [col-id]')].filter(cell => {
    const box = cell.getBoundingClientRect();
    return cell.contains(document.elementFromPoint(box.left + 60, box.top + box.height / 2));
}).map(cell => [+cell.closest('[row-index]').getAttribute('row-index'), cell.getAttribute('col-id'), cell.innerText])"""


@dataclass
class Ui:
    address: str
    store: Store
    printed: dict[str, str]


def by_title(printed):
    """The indented line under each title."""
    return dict(re.findall(r"^(\S.*):\n  (\S.*)$", printed, re.MULTILINE))


@pytest.fixture(scope="module")
def ui(reference, flags, tmp_path_factory):
    """A copy of the finished study, behind the UI that ``raamil ui`` starts."""
    folder, port = shutil.copytree(reference.folder, tmp_path_factory.mktemp("ui") / "work"), free_port()
    ran, log = run(folder, "run", *flags).out, folder / "ui.txt"
    address = f"http://127.0.0.1:{port}"
    with server(["sh", "-c", f"exec raamil ui --port {port} > {log}"], folder, lambda: answers(f"{address}/health")):
        assert "cannot be used" in run(folder, "ui", "--port", port, code=2).err
        yield Ui(address, Store(folder), by_title(log.read_text()) | {"The report as a file": ran.split()[-1]})


@pytest.fixture
def visit(ui, browser):
    def is_foreign(url):
        # Asked for its providers, MLflow's assistant looks for language models on this machine.
        return not url.startswith((ui.address, "blob:", "data:")) or "/assistant/providers" in url

    def in_a_new_profile(link):
        for context in browser.contexts:
            context.close()
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(90_000)
        page.route(is_foreign, lambda route: route.abort())
        page.goto(link)
        expect(page.get_by_text("MLflow Assistant").first).to_be_visible()  # It takes a quarter of the width.
        return page

    return in_a_new_profile


def ranked_rows(page, count):
    """The table as it is read by scrolling down, and never sideways."""
    expect(page.locator('[role=gridcell][col-id="tags.`standing`"]').first).to_be_visible()
    page.locator('[role=gridcell][col-id="tags.`standing`"]').first.hover()
    rows = {}

    def read_on():
        for index, column, text in page.evaluate(CELLS_IN_SIGHT):
            if "`" in column:
                rows.setdefault(index, {})[column.split("`")[1]] = text.strip().rpartition("\n")[2]  # After a colour.
        page.mouse.wheel(0, 100)
        return len(rows) == count

    wait_for(read_on, seconds=60, pause=0.3)
    return [rows[index] for index in range(count)]


def assert_rows_show(rows, trials):
    runs = {trial.info.run_name: trial.data for trial in trials}
    assert sorted(row["Run Name"] for row in rows) == sorted(runs)
    for row in rows:
        data = runs[row["Run Name"]]
        assert row["standing"] == ("champion" if row is rows[0] else data.tags["state"])
        assert {name: row.get(name) for name in SEARCHED} == {name: data.params[name] for name in SEARCHED}
        if row["standing"] != "failed":
            score = data.metrics["cv_weighted_f1" if row["standing"] in ("champion", "complete") else "mean_f1_so_far"]
            assert float(row["mean_f1_so_far"]) == pytest.approx(score)
    complete = [float(row["mean_f1_so_far"]) for row in rows if row["standing"] in ("champion", "complete")]
    assert [float(row["mean_f1_so_far"]) for row in rows[: len(complete)]] == sorted(complete, reverse=True)


def holdout_sentence(store):
    score = store.runs("holdout")[0].data.metrics["holdout_weighted_f1"]
    return f"Its weighted F1 of {score:.3f}"


def report_in(page):
    report = page.frame_locator("iframe")
    expect(report.locator("#summary")).to_be_in_viewport()
    return report


def test_the_ranked_link_shows_each_trials_state_score_and_searched_values(ui, visit):
    trials = ui.store.runs("trial")
    rows = ranked_rows(visit(ui.printed["The trials, ranked"]), len(trials))
    assert_rows_show(rows, trials)
    assert {row["standing"] for row in rows} == {"champion", "complete", "pruned"}
    assert rows[0]["Run Name"] == f"trial {ui.store.champion().tags['trial']}"


def test_the_compared_link_shows_all_trials_with_an_axis_for_each_setting(ui, visit):
    page = visit(ui.printed["The trials, compared"])
    for name in [*SEARCHED, "cv_weighted_f1"]:
        expect(page.locator(".dimension .label", has_text=name)).to_be_in_viewport(ratio=1)
    drawn = page.locator(".dimension", has_text="kernel_size").locator(".tick").all_text_contents()
    complete = [trial.data for trial in ui.store.runs("trial") if trial.data.tags["state"] == "complete"]
    assert {data.params["kernel_size"] for data in complete} <= set(drawn)
    expect(page.get_by_text("Showing all runs")).to_be_in_viewport()


def test_the_report_fits_mlflows_frame(ui, visit):
    page = visit(ui.printed["The report"])
    report = report_in(page)
    expect(report.locator("#summary")).to_contain_text(holdout_sentence(ui.store))
    assert page.locator("iframe").bounding_box()["width"] < 530
    report.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")

    assert report.locator("table").count() >= 7
    too_wide = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).map(part => part.innerText)"
    assert report.locator("html, .scroll").evaluate_all(too_wide) == []
    assert report.locator("a[href]").count() == 0  # The frame blocks them.
    assert "importance" not in report.locator("body").inner_html().lower()

    charts = report.locator("img[src^='data:image/svg']").evaluate_all("all => all.map(img => [img.src, img.width])")
    assert len(charts) >= 5
    for source, shown in charts:
        svg = base64.b64decode(source.partition(",")[2]).decode()
        drawn = float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        sizes = re.findall(r'<text style="[^"]*?([\d.]+)px', svg)
        assert min(map(float, sizes)) * shown / drawn >= 10
    assert (ui.store.folder / ui.printed["The report as a file"]).read_text().startswith("<!DOCTYPE html>")


def test_the_registered_model_shows_its_holdout_result(ui, visit):
    page = visit(ui.printed["The registered model"])
    expect(page.get_by_text(holdout_sentence(ui.store))).to_be_in_viewport(ratio=1)


def test_the_bare_address_leads_to_the_result(ui, visit):
    page = visit(ui.address)
    record = page.get_by_role("row").filter(has=page.get_by_role("link", name=RECORD_EXPERIMENT))
    expect(record.get_by_text("Bookkeeping, with no results")).to_be_in_viewport()
    page.get_by_role("link", name="cohort", exact=True).click()
    expect(link := page.get_by_role("link", name="The report")).to_be_in_viewport()
    with page.context.expect_page() as opened:
        link.click()
    expect(report_in(opened.value).locator("#summary")).to_contain_text(holdout_sentence(ui.store))


def test_a_remote_server_shows_a_failed_trial_and_a_second_version(ui, visit, flags, tmp_path):
    add_patients(tmp_path / "cohort", range(100, 130))
    (tmp_path / "mixed.toml").write_text("[space]\nlearning_rate = [1e-3, 1e30]")
    login = {"MLFLOW_TRACKING_URI": ui.address.replace("//", "//someone:secret@")}
    run(tmp_path, "run", *flags, "--study", "remote", "--config", "mixed.toml", "--trials", 5, **login)
    run(tmp_path, "evaluate", "--study", "remote", **login)
    second = run(tmp_path, "run", "--study", "remote", "--positive", "B", "C", "--sensitivity", 0.8, **login)
    shown = run(tmp_path, "ui", "--study", "remote", **login).out
    printed, store = by_title(shown), Store(tmp_path, "remote", ui.address)
    assert ("secret" in second.out + shown, list(tmp_path.glob("ml*"))) == (False, [])

    rows = ranked_rows(visit(printed["The trials, ranked"]), 5)
    assert_rows_show(rows, store.runs("trial"))
    assert (rows[-1]["standing"], rows[-1]["learning_rate"]) == ("failed", "1e+30")
    expect(report_in(visit(printed["The report"])).locator(".byline")).to_contain_text("models:/raamil-remote/2")

    page = visit(printed["The registered model"])
    expect(page.get_by_text("Version 2: the five fold models")).to_be_in_viewport()
    expect(page.get_by_text("chosen after the test set had been opened")).to_be_in_viewport()
    page.get_by_role("link", name="Version 1").click()
    expect(page.get_by_text("Version 1: the five fold models")).to_be_visible()
    expect(page.get_by_text(holdout_sentence(store))).to_be_visible()


def test_a_registry_server_that_would_refuse_the_model_is_found_before_the_search(ui, empty, flags):
    assert "would refuse" in run(empty, "run", *flags, code=2, MLFLOW_REGISTRY_URI=ui.address).err
    assert Store(empty).runs("trial") == []
