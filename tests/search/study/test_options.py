import shlex

import pytest

from raamil import InputError
from search.stores.locations import Location
from search.stores.tracking import Tracker
from search.study.options import RunOptions, StudyOptions
from search.study.plan import Plan
from search.study.space import build_space
from search.study.stored import LatestRequest, create_study, open_study
from search.workflows.resumed_study import option_differences, refuse
from tests.cohorts import TWO_CLASSES
from tests.stores import unpack

DATABASE = "postgresql://me:***@localhost/optuna"


def plan_with(space=None, **options):
    return Plan("a", "a", False, TWO_CLASSES, [], [], "", "", "", build_space(space or {}), StudyOptions(**options))


@pytest.mark.parametrize(
    ("stored", "typed", "expected"),
    [
        ({"seed": 3}, {}, []),
        ({}, {"seed": 0, "preset": "paper", "objective": "f1"}, []),
        ({"seed": 3}, {"seed": 0}, ["seed is 0, and was 3"]),
        ({"objective": "auc"}, {"objective": "f1"}, ["objective is f1, and was auc"]),
        ({}, {"covariates": ["age", "sex"]}, ["covariates is age, sex, and was not given"]),
        ({}, {"ignore_split": True}, ["ignore_split is True, and was not given"]),
        ({"annotations": "here.csv"}, {"annotations": "moved.csv"}, []),
        ({}, {"trials": 7, "workers": 2, "class_order": ["B", "A"]}, []),
    ],
)
def test_a_resume_differs_only_in_defining_flags_that_it_changes(stored, typed, expected):
    assert option_differences(plan_with(**stored), {}, RunOptions(**typed)) == expected


def test_the_command_offered_for_a_new_study_keeps_the_old_flags(tmp_path):
    config = tmp_path / "space.toml"
    config.write_text("[space]\nfocal_gamma = 1\n")
    plan = plan_with({"focal_gamma": 1}, config=config, annotations="cells.csv", normal_cells="healthy", split_seed=4)
    request = LatestRequest(50, True, None, "", None, storage=DATABASE)
    tracker = Tracker(Location.of(tmp_path))
    study = create_study(tracker, tracker.create_experiment("a"), plan, request, "raamil run")
    with pytest.raises(InputError) as refusal:
        refuse(study, ["seed is 1, and was 0"], study.request, RunOptions(seed=1))
    offered = " ".join(shlex.split(str(refusal.value).splitlines()[-1]))
    assert offered.endswith(
        f"run --seed 1 --split-seed 4 --annotations cells.csv --normal-cells healthy --config {config} "
        f"--storage {DATABASE} --no-holdout --study a-2"
    )


def test_a_study_of_an_earlier_release_has_its_options(tmp_path):
    unpack("format-3", tmp_path)
    options = open_study(Location.of(tmp_path), "cohort").plan.options
    assert options.preset == "auto"
    assert options.config is None
