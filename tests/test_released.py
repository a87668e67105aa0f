"""What a program that follows the user docs of an earlier release relies on."""

import base64
import inspect
import json
import re
import subprocess
import sys

import pytest

import raamil
from raamil import formats
from tests.cohorts import read_table
from tests.processes import run
from tests.stores import unpack

COHORT = "--labels --id-column --label-column --id-pattern"
FLAGS = {
    "run": "--trials --data --study --encoder --weights --config --model --max-epochs --patience --seed --split-seed "
    f"--workers --device --timeout --no-prune --no-holdout --cluster --storage {COHORT}",
    "check": f"--data --split-seed --json {COHORT}",
    "predict": f"--out --heatmaps --one-patient --device {COHORT}",
    "evaluate": f"--study --again --data --device {COHORT}",
    "export": "--study --out",
    "report": "--study --out",
}
BESIDE_TODAYS_RAAMIL = """
import json, sys
import raamil.ensemble, mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
answer = model.predict(pandas.DataFrame([json.load(sys.stdin)]), params={"attention": True})
print(json.dumps({"code": sys.modules["raamil"].__file__, **answer.iloc[0].to_dict()}))
"""


@pytest.mark.parametrize("command", FLAGS)
def test_each_command_keeps_its_flags(command, tmp_path):
    text = subprocess.check_output([sys.executable, "-m", f"search.{command}", "--help"], cwd=tmp_path, text=True)
    assert set(FLAGS[command].split()) <= set(re.findall(r"^ +(--[a-z-]+)", text, re.M))


def test_the_public_names_keep_their_arguments_and_meanings():
    assert {"Ensemble", "InputError", "Prediction"} <= {*raamil.__all__}
    assert issubclass(raamil.InputError, ValueError)
    assert list(inspect.signature(raamil.Ensemble.load).parameters)[:2] == ["folder", "device"]


def test_a_released_model_keeps_its_columns_and_answers_in_a_process_with_todays_raamil(tmp_path):
    store = unpack("format-1", tmp_path)
    expected, paths = read_table(tmp_path / "expected.csv")[0], sorted(tmp_path.glob("cohort/images/pat000/*"))
    probabilities = {name: float(value) for name, value in expected.items() if name.startswith("p_")}

    run(tmp_path, "predict", "models:/raamil-cohort@champion", paths[0].parent, "--out", "now.csv")
    assert list(read_table(tmp_path / "now.csv")[0])[: len(expected)] == list(expected)
    checked = json.loads(run(tmp_path, "check", "--data", "cohort", "--json").out)
    assert checked.keys() >= {"patients", "errors", "warnings"}
    assert checked["patients"][0].items() >= {"patient_id": "pat000", "label": "=1+1", "images": 2}.items()

    folder = store.path(store.client.get_run(store.champion().run_id), "model")
    request = {"patient_id": "007", "images": [base64.b64encode(path.read_bytes()).decode() for path in paths]}
    words = [sys.executable, "-c", BESIDE_TODAYS_RAAMIL, folder]
    answer = json.loads(subprocess.check_output(words, input=json.dumps(request), cwd=tmp_path, text=True))
    assert answer["code"] == raamil.__file__
    assert {name: answer[name] for name in probabilities} == pytest.approx(probabilities, abs=1e-3)
    assert [(each["box"], len(each["weights"])) for each in answer["attention"]] == [([0, 0, 32, 32], 4)] * 2

    ensemble = raamil.Ensemble.load(folder)
    result = ensemble.predict(images=paths)
    assert {f"p_{name}": result.probabilities[name] for name in ensemble.classes} == pytest.approx(
        probabilities, abs=1e-3
    )
    assert result.attention.shape == (2, 4, 4)


def test_an_older_format_opens():
    assert formats.loads("summary", '{"format": 1, "trial": 3, "rows": []}', "It")["first_trial"] == 0


def test_only_a_format_that_is_known_opens():
    for kind, steps in formats.STEPS.items():
        assert formats.loads(kind, formats.dumps(kind, {"a": 1}), "It") == {"a": 1}
        for unknown in (len(steps) + 2, 0, "1", None):
            with pytest.raises(raamil.InputError, match=r"It has format version .*Upgrade"):
                formats.loads(kind, json.dumps({"format": unknown}), "It")
