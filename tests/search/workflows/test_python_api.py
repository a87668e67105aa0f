"""The manual's example as a plain script, and the verbs that look after a workspace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cohorts import add_patients
from tests.processes import environment, run
from tests.stores import Store, contents

BEFORE = """
import os, signal
state = lambda: (os.getcwd(), [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)])
before = state()
"""
AFTER = """
assert state() == before
assert list(study.trials.state) == ["complete"] * 2
assert (look.look, len(look.predictions), list(predictions.patient_id)) == (1, 8, ["pat100", "pat101"])
assert workspace.studies()[["study", "state", "looks"]].values.tolist() == [["my-cohort", "finished", 1]]
"""


def test_the_manuals_example_runs_with_no_main_guard(tmp_path, tiny):
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/python.md").read_text(), re.S)
    quick = example.replace('"dinov2-small", trials=50', f"{tiny!r}, trials=2, max_epochs=1, workers=2")
    assert quick != example
    add_patients(tmp_path / "my-cohort", range(36))
    add_patients(tmp_path / "new-patients", [100, 101])
    (tmp_path / "script.py").write_text(BEFORE + quick + AFTER)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment(), check=True)
    assert Store(tmp_path / "work", "my-cohort").looks() == ["1"]
    assert (tmp_path / "model/MLmodel").exists()
    assert not (tmp_path / "mlflow.db").exists()


def test_list_shows_a_study(copied):
    *_, row, report = (line.split() for line in run(copied.folder, "list").out.splitlines())
    assert row[:5] + row[6:8] == ["cohort", "finished", "10", "10", "1", "cohort", "paper"]
    assert float(row[-2]) == pytest.approx(copied.runs("holdout")[0].data.metrics["holdout_weighted_f1"], abs=1e-3)
    assert (copied.folder / report[-1]).read_text().startswith("<!DOCTYPE html>")


def test_clean_deletes_only_the_cache(copied):
    cache = copied.folder / "cache"
    before = contents(copied.folder)
    assert "clean --delete" in run(copied.folder, "clean", RAAMIL_CACHE=str(cache)).out
    assert contents(copied.folder) == before
    run(copied.folder, "clean", "--delete", RAAMIL_CACHE=str(cache))
    kept = {path: digest for path, digest in before.items() if not path.startswith(str(cache))}
    assert contents(copied.folder) == kept
    assert len(contents(copied.folder)) < len(before)
