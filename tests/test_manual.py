"""The manual as a reader uses it: its links, and its commands as they are written."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from docs import commands as reference
from search.cli.verbs import VERBS
from search.study import options
from tests.cohorts import add_patients, feature_cohort, picture, read_table, save, write_table
from tests.processes import model_server, overriding, run
from tests.slides import scan, write_slide

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
READING_ORDER = ["README.md", *re.findall(r"\]\((docs/[^)]*)\)", PAGES[0].read_text().partition("## The manual")[2])]


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)


def commands(page):
    lines = (line for block in blocks(page) for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("raamil ", "cd "))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_exists(page):
    for _, verb, *words in (each for each in commands(page) if each[0] == "raamil" and not each[1].startswith("-")):
        declared = getattr(options, f"{verb.capitalize()}Options", options.Options).declared()
        flags = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
        assert flags <= {*declared, "json", "help"}, (verb, words)


def test_the_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run: python -m docs.commands"


@pytest.mark.parametrize("verb", VERBS)
def test_the_reference_has_every_flag(verb):
    sections = dict(section.split("\n", 1) for section in reference.page().split("\n## "))
    text = sections[verb] + (sections["run"] if verb == "crossval" else "")
    assert [each.title for each in VERBS[verb][1].declared().values() if f"`{each.title}" not in text] == []


def follow(page, folder, tiny):
    """A page that draws its own cohort, with a tiny encoder and short training. ``raamil ui`` has tests of its own."""
    printed = []
    for program, verb, *words in commands(ROOT / page):
        if program == "cd":
            folder = folder / verb
        elif verb != "ui":
            words = [tiny if word == "dinov2-small" else word for word in words]
            words = overriding(words, max_epochs=1, trials=1) if verb == "run" else words
            printed.append(run(folder, verb, *words).out)
    return folder, printed


@pytest.mark.slow
def test_the_examples_of_survival_and_of_a_value_can_be_followed(tmp_path, tiny):
    _, (_, survival, predictions, value) = follow("docs/outcomes.md", tmp_path, tiny)
    assert ("c-index" in survival, "models:/raamil-progression@champion" in survival) == (True, True)
    assert {"risk", "risk_group", "survival_12"} <= set(predictions.splitlines()[0].split(","))
    assert ("R²" in value, "models:/raamil-ki67@champion" in value) == (True, True)


@pytest.mark.slow
def test_the_tutorial_can_be_followed(tmp_path, tiny):
    folder, printed = follow("docs/tutorial.md", tmp_path, tiny)
    (external,) = (text for text in printed if "External cohort" in text)
    assert ("Test set" in external, "CV weighted F1" in external) == (False, False)
    assert len(read_table(folder / "predictions.csv")) == 6
    assert "Synthetic data" in (folder / "for-the-paper/model-card.md").read_text()
    assert "marked abnormal cell" in (folder / "for-the-paper/model-card.md").read_text()
    (request,) = (block for block in blocks(ROOT / "docs/tutorial.md") if "curl" in block)
    with model_server("model", folder) as url:
        answer = subprocess.check_output(request.replace("http://127.0.0.1:5001", url), shell=True, cwd=folder)
    assert json.loads(answer)["predictions"][0]["patient_id"] == "N002"


def lay_out_the_manuals_files(folder):
    """The cohorts and tables that its commands name."""
    grades, rows = ("Healthy", "Dysplasia", "Cancer"), []
    for row in read_table(add_patients(folder / "my-cohort", range(36), grades, images=1) / "labels.csv"):
        rows.append((row["patient_id"], row["label"], 40 + len(rows) * 7 % 31, "FM"[len(rows) // 6 % 2]))
    write_table(folder / "my-cohort/labels.csv", ["patient_id", "label", "age", "sex"], rows)
    write_table(folder / "corrected.csv", ["patient_id", "label"], [(row[0], "Cancer") for row in rows[:18]])
    cells = [(name, 10, 10, "NILM" if label == "Healthy" else "HSIL") for name, label, *_ in rows]
    write_table(folder / "cells.csv", ["patient_id", "x", "y", "cell_label"], cells)
    add_patients(folder / "other-hospital", range(100, 112), grades)
    (add_patients(folder / "new-patients", range(200, 203)) / "labels.csv").unlink()
    for seed, extractor in enumerate(("uni", "virchow2")):
        feature_cohort(folder / extractor, [f"F{number}" for number in range(24)], seed)

    (folder / "my-slides").mkdir()
    for number in range(12):
        save(picture([300, number]), folder / f"oral-cytology/s{number}_0_2048.png")
        write_slide(folder / f"my-slides/s{number}.tif", scan(256, 0.5, [(16, 16, 240, 240)], None, number), 0.5)
    for table in ("diagnoses.csv", "my-slides/labels.csv"):
        write_table(folder / table, ["patient_id", "label"], [(f"s{number}", "AB"[number % 2]) for number in range(12)])
    page = (ROOT / "docs/questions.md").read_text()
    for language, name in (("python", "my_model.py"), ("toml", "my_model.toml")):
        (folder / name).write_text(re.search(f"```{language}\n(.*?)```", page, re.S)[1])


@pytest.mark.slow
def test_the_manuals_commands_work_one_after_another(tmp_path, tiny):
    """In one folder. A study has a tiny encoder and one short trial, and a cross-validation two outer folds."""
    assert {ROOT / name for name in READING_ORDER} == {*PAGES} - {ROOT / "CHANGELOG.md"}
    lay_out_the_manuals_files(tmp_path)
    apart = ("tutorial", "outcomes", "teams", "benchmarks")
    pages = [ROOT / name for name in READING_ORDER if Path(name).stem not in apart]
    for _, verb, *words in (each for page in pages for each in commands(page) if each[1] != "ui"):
        if verb == "crossval":
            assert "2 outer folds" in run(tmp_path, verb, *overriding(words, outer_folds=2, trials=1, max_epochs=1)).out
            continue
        if verb != "run":
            run(tmp_path, verb, *words)
            for file in tmp_path.glob("for-qupath/*/*.geojson"):  # A reader confirms the regions in QuPath.
                file.write_text(file.read_text().replace("Unreviewed", "Abnormal"))
            continue
        command = run(tmp_path, verb, *overriding(words, encoder=tiny, trials=1, max_epochs=1))
        assert "Registered model" in command.out, words
    made = {"predictions.csv", "review.html", "report.html", "maps", "model", "overviews", "for-the-paper", "results"}
    assert made <= {path.name for path in tmp_path.iterdir()}
