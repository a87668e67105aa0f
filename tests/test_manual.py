"""The manual as a reader uses it: its links, the flags that it names, and the tutorial's commands."""

import re
import shlex
from pathlib import Path

import pytest

from search.study import options
from tests.cohorts import read_table
from tests.processes import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    lines = (line for block in blocks for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("raamil ", "cd "))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves_and_every_flag_exists(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    for _, verb, *words in (each for each in commands(page) if each[0] == "raamil" and not each[1].startswith("-")):
        declared = getattr(options, f"{verb.capitalize()}Options", options.Options).declared()
        flags = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
        assert flags <= {*declared, "json", "help"}, (verb, words)


@pytest.mark.slow
def test_the_tutorial_can_be_followed(tmp_path, tiny):
    """With a tiny encoder and short training. The two commands that start a server have tests of their own."""
    folder, printed = tmp_path, []
    for program, verb, *words in commands(ROOT / "docs/tutorial.md"):
        if program == "cd":
            folder = folder / verb
        elif verb != "ui":
            words = [tiny if word == "dinov2-small" else word for word in words]
            printed.append(
                run(folder, verb, *words, *(["--max-epochs", 1, "--trials", 1] if verb == "run" else [])).out
            )
    (external,) = (text for text in printed if "External cohort" in text)
    assert ("Hold-out" in external, "CV weighted F1" in external) == (False, False)
    assert len(read_table(folder / "predictions.csv")) == 6
    assert "marked abnormal cell" in (folder / "for-the-paper/model-card.md").read_text()
