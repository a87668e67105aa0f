"""Each command that writes a folder is killed while it does so, and is run again."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from raamil import InputError
from raamil.synthetic.example import COHORTS
from search import Workspace
from search.cli.verbs import example
from tests.cohorts import picture, save
from tests.processes import _FORKS
from tests.search.workflows.test_check import two_slides

COMMANDS = {
    "export": lambda study, inputs, out: study.export(out),
    "bundle": lambda study, inputs, out: study.report(inputs / "report.html", bundle=out),
    "heatmaps": lambda study, inputs, out: study.predict(inputs / "new", heatmaps=out),
    "qupath": lambda study, inputs, out: study.predict(inputs / "new", qupath=out),
    "overviews": lambda study, inputs, out: study.workspace.check(inputs / "slides", overviews=out),
    "example": lambda study, inputs, out: example(folder=out),
}


def write(command, work, inputs, out):
    COMMANDS[command](Workspace(work).study("cohort"), inputs, out)


def write_until_killed(command, work, inputs, here, out, cache):
    """The kill comes as the first entry is about to arrive in a new folder, or the second in the current one."""
    os.environ["RAAMIL_CACHE"] = cache
    os.chdir(here)
    COHORTS.update({name: (letter, 1) for name, (letter, _) in COHORTS.items()})  # Drawing them all is slow.
    arrivals = []

    def die(event, arguments):
        if event == "os.rename" and Path(arguments[1]).is_relative_to(here) and ".draft" not in str(arguments[1]):
            arrivals.append(arguments[1])
            if len(arrivals) == (2 if out == "." else 1):
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die)
    write(command, work, inputs, out)


@pytest.mark.parametrize("out", ["new", "."])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_added_after_a_kill_outlives_the_next_run(copied, tmp_path, monkeypatch, command, out):
    inputs = tmp_path / "inputs"
    two_slides(inputs / "slides")
    for number in range(2):
        save(picture([300, number]), inputs / f"new/N{number}/field.png")
    here = tmp_path / "here"
    here.mkdir()
    arguments = (command, copied.folder, inputs, here, out, os.environ["RAAMIL_CACHE"])
    child = _FORKS.Process(target=write_until_killed, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert list(here.rglob("*.draft"))

    theirs = [here / out / "thesis.docx", here / out / "scans/P1.svs"]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    monkeypatch.chdir(here)
    with suppress(InputError):
        write(command, copied.folder, inputs, out)
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    assert list(here.rglob("*.draft")) == []
