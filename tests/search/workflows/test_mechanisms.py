"""What the mechanisms promise: a member is one file, and evidence takes room by the token and not by the slide."""

import base64
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import requests

from tests.cohorts import feature_cohort, read_table, tokens, write_features, write_table
from tests.processes import environment, model_server
from tests.stores import Store

NEAREST_MEAN = """
from dataclasses import dataclass

import numpy as np
import torch

from raamil.members.case import mean_token
from raamil.members.member import FittedMember, Opinion, Words


@dataclass
class Nearest(FittedMember):
    name = "nearest"
    centres: np.ndarray

    @classmethod
    def words(cls, settings, outcome):
        return Words("Nearest mean", "the nearest mean", "The nearest mean asks which class's centre is closest.")

    @classmethod
    def fit(cls, cases, truth, outcome):
        means = np.array([case.derived(mean_token) for case in cases])
        return cls(np.array([means[truth == each].mean(axis=0) for each in range(outcome.width)]))

    def state(self):
        return {"centres": torch.tensor(self.centres)}

    @classmethod
    def restored(cls, state, setup):
        return cls(state["centres"].numpy())

    def opinion(self, case):
        nearness = np.exp(-np.square(self.centres - case.derived(mean_token)).sum(axis=1) / 8)
        return Opinion(nearness / nearness.sum())
"""
PEAK_MEMORY = """
import resource, sys
from search import Workspace
study = Workspace().run(features="cohort", trials=1, max_epochs=1, workers=1)
study.evaluate()
study.predict(features="cohort/features", review="review.html", heatmaps="maps")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def python(folder, *words, **variables):
    return subprocess.check_output([sys.executable, *words], cwd=folder, env=environment(**variables), text=True)


def test_a_member_in_one_new_file_is_trained_blended_scored_described_and_served(tmp_path, pytestconfig):
    for package in ("raamil", "search"):
        shutil.copytree(pytestconfig.rootpath / package, tmp_path / "code" / package)
    (tmp_path / "code/raamil/members/nearest.py").write_text(NEAREST_MEAN)
    presets = tmp_path / "code/search/study/presets.py"
    presets.write_text(presets.read_text().replace('"paper", "detector", "linear",', '"nearest",'))
    feature_cohort(tmp_path / "cohort", [f"P{number:02}" for number in range(30)])
    options = "features='cohort', preset='auto', trials=1, max_epochs=2"
    program = f"from search import Workspace; s = Workspace().run({options}); s.evaluate()"
    python(tmp_path, "-c", f"{program}; s.export('model'); s.report('report.html')", PYTHONPATH=str(tmp_path / "code"))

    store = Store(tmp_path)
    look = store.runs("holdout")[0]
    blended, alone = store.table(look, "predictions.csv"), store.table(look, "baselines/nearest.csv")
    assert [row["prediction"] for row in alone] == [row["label"] for row in alone]
    report = (tmp_path / "report.html").read_text()
    assert "Nearest mean alone" in report
    assert "centre is closest" in report

    path = tmp_path / "cohort" / f"{blended[0]['patient_id']}.h5"
    record = {"patient_id": "P", "images": [base64.b64encode(path.read_bytes()).decode()]}
    with model_server(str(tmp_path / "model"), tmp_path) as url:
        (answer,) = requests.post(f"{url}/invocations", json={"dataframe_records": [record]}).json()["predictions"]
    assert answer["p_A"] == pytest.approx(float(blended[0]["p_A"]), abs=1e-4)
    (stored,) = (tmp_path / "model").glob("artifacts/*/ensemble.json")
    assert json.loads(stored.read_text())["blend"]["weights"]["nearest"] > 0.1


def test_cell_centres_in_clumps_over_a_whole_slide_are_evaluated_and_reviewed_in_little_memory(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for number in range(24):
        centres = np.repeat(rng.uniform(3000, 137_000, (15, 2)), 100, axis=0) + rng.normal(0, 600, (1500, 2))
        values = np.resize(tokens(number, number % 2), (1500, 16)) + rng.normal(size=(1500, 16))
        write_features(tmp_path / f"cohort/features/P{number:02}.h5", values, centres.astype(int))
        rows.append((f"P{number:02}", "AB"[number % 2], "test" if number < 8 else "train"))
    write_table(tmp_path / "cohort/labels.csv", ["patient_id", "label", "split"], rows)

    # A child's peak starts from its parent's size, so a small process starts it.
    starter = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]], check=True)"
    assert int(python(tmp_path, "-c", starter, PEAK_MEMORY).split()[-1]) < 2e9
    assert "P23" in (tmp_path / "review.html").read_text()
    for region in read_table(tmp_path / "maps/P23/regions.csv"):
        box = np.array([[int(region[side]) for side in corner] for corner in (("left", "top"), ("right", "bottom"))])
        assert ((box[0] <= centres + 1) & (centres <= box[1])).all(axis=1).any()


def test_listing_studies_does_not_wait_for_torch(reference):
    program = "import sys, search; print(len(search.Workspace().studies()), 'torch' in sys.modules)"
    assert python(reference.folder, "-c", program).split() == ["1", "False"]
