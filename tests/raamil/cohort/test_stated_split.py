"""A split that a user states is honoured or refused, and nobody is ever on both sides."""

from dataclasses import asdict, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.patients import Reading
from raamil.cohort.people import with_people
from raamil.sources.feature_file import FeatureFile
from search.holdout.record import Record, RecordedSplit
from search.study.options import InputOptions
from search.workflows.check_cohort import with_split
from tests.cohorts import feature_cohort, list_cohort, with_stated_split, write_table

IDS = [f"P{number:02d}" for number in range(20)]
TEST = set(IDS[16:])


def stated(folder, ids=IDS, holdout_where=(), ignore_split=False, **layout):
    cohort = list_cohort(Reading(feature_cohort(folder, ids, **layout), features=True))
    cohort = with_stated_split(cohort, folder, holdout_where, ignore_split)
    return {patient.id for patient in cohort.patients if patient.side == "holdout"}, cohort.errors


def column(development, test):
    return [development] * 16 + [test] * 4


@pytest.mark.parametrize(
    ("header", "development", "test"),
    [
        ("split", "train", "test"),
        ("set", "development", "Hold-out"),
        ("cohort", "Training", "Testing"),
        ("Gruppe", "training set", "external validation"),
        ("fold_0", "val", "test"),
        ("fold", "train", "test"),
        ("is_test", 0, 1),
        ("isTrain", "TRUE", "FALSE"),
        ("held out", "", "x"),
    ],
)
def test_a_column_that_plainly_states_a_split_is_honoured(tmp_path, header, development, test):
    assert stated(tmp_path, **{header: column(development, test)}) == (TEST, [])
    assert stated(tmp_path, ignore_split=True, **{header: column(development, test)}) == (set(), [])


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "test"),
        ("train_images", "TestA"),
        (".", "test"),
        ("a/features_train", "b/features_test"),
        ("imagesTr", "imagesTs"),
    ],
)
def test_folders_that_plainly_state_a_split_are_honoured(tmp_path, folders):
    assert stated(tmp_path, place=lambda number: folders[number >= 16]) == (TEST, [])


def test_ids_that_look_like_a_split_are_asked_about(tmp_path):
    ids = [f"{kind}_{number:03d}" for number, kind in enumerate(column("tumor", "test"))]
    assert "--holdout-where 'patient_id=test*'" in stated(tmp_path, ids)[1][0]
    assert stated(tmp_path, ids, holdout_where=["patient_id=test*"]) == (set(ids[16:]), [])


@pytest.mark.parametrize(
    ("layout", "named", "settled_by"),
    [
        ({"cohort": column("Training", "Validation")}, '"cohort"', "cohort=validation"),
        ({"notes": column("", "TEST")}, '"notes"', "notes=test"),
        ({"training": column("yes", "no")}, '"training"', "training=no"),
        ({"cohort": column("discovery", "prospective")}, '"cohort"', "cohort=prospective"),
        ({"status": column("valid", "test")}, '"status"', "status=test"),
        ({"group": column("development", "external")}, '"group"', "group=external"),
        ({"test": column(0, 1)}, '"test"', "test=1"),
        ({"is_valid": column(False, True)}, '"is_valid"', "is_valid=True"),
        ({"set": column("A", "B")}, '"set"', "set=B"),
        ({"use": ["excluded", *column("train", "test")[1:]]}, '"use"', "use=test"),
        ({"fold_0": column("train", "test"), "fold_1": column("train", "test")[::-1]}, '"fold_1"', "fold_0=test"),
        ({"place": lambda number: ("train", "val")[number >= 16]}, "train, val", "folder=val"),
        ({"place": lambda number: ("Lund", "Lund test")[number >= 16]}, "Lund test", "folder=Lund test"),
    ],
)
def test_an_ambiguous_split_is_refused_until_a_flag_settles_it(tmp_path, layout, named, settled_by):
    (error,) = stated(tmp_path, **layout)[1]
    assert named in error
    assert "--holdout-where" in error
    assert stated(tmp_path, holdout_where=[settled_by], **layout) == (TEST, [])


def test_two_columns_called_split_that_disagree_are_refused(tmp_path):
    feature_cohort(tmp_path, IDS)
    sides = column("train", "test")
    rows = zip(IDS, "AB" * 10, sides, reversed(sides), strict=True)
    write_table(tmp_path / "labels.csv", ["patient_id", "label", "split", "split"], rows)
    (error,) = with_stated_split(list_cohort(Reading(tmp_path, features=True)), tmp_path).errors
    assert "states two splits" in error


def test_a_split_in_a_file_of_its_own_is_not_passed_over(tmp_path):
    (tmp_path / "test.txt").write_text("\n".join(TEST))
    assert "test.txt lists patients" in stated(tmp_path)[1][0]


@pytest.mark.parametrize(
    "layout",
    [
        {"cohort": column("Boston", "Paris")},
        {"hpv_test": column(0, 1)},
        {"p16_test": column("no", "yes")},
        {"CV": column("no", "yes")},
        {"valid": column("yes", "no")},
        {"assay": column("Test A", "")},
        {"referral": column("internal", "external")},
        {"place": lambda number: ("biopsy", "pap_test")[number >= 16]},
        {"group": column("control", "test")},
        {"fold_change": column(0.5, 2.25)},
        {"set": column("train", "train")},
        {"label": column("control", "test"), "place": lambda number: ("control", "test")[number >= 16]},
    ],
)
def test_other_things_are_not_taken_for_a_split(tmp_path, layout):
    assert stated(tmp_path, **layout) == (set(), [])


def test_holdout_where_takes_several_values_and_names_a_wrong_one(tmp_path):
    years = [2019] * 16 + [2020, 2020, 2021, 2021]
    assert stated(tmp_path, holdout_where=["Year=2020", "year=2021.0"], year=years) == (TEST, [])
    assert stated(tmp_path, holdout_where=["year=2020", "2021"], year=years) == (TEST, [])
    assert "Give one of: 2019, 2020, 2021" in stated(tmp_path, holdout_where=["year=2022"], year=years)[1][0]
    assert "COLUMN=VALUE" in stated(tmp_path, holdout_where=["year"], year=years)[1][0]


STATEMENTS = {"set": ("train", "test"), "is_test": ("0", "1"), "folder": ("train", "test"), "year": ("2019", "2020")}
SAMPLE_IDS = {
    "donor": "S{serial}",
    "barcode": "TCGA-A1-{person:04d}-0{sample}Z",
    "ending": "case{person}_slide{sample}",
}

studies = st.fixed_dictionaries(
    {
        "statement": st.sampled_from([None, None, *STATEMENTS]),
        "seed": st.integers(0, 2),
        "folds_by": st.sampled_from([None, "site"]),
        "absent": st.sets(st.integers(0, 39), max_size=4),
    }
)


def drawn_cohort(samples, tested, naming, statement, absent):
    """The cohort, and each id's person."""
    rows, people = [], {}
    for person in sorted(set(range(len(samples))) - absent):
        for sample in range(samples[person]):
            name = SAMPLE_IDS[naming].format(person=person, sample=sample, serial=(person * 3 + sample) * 7919 % 10007)
            columns = {"site": f"H{person // 4}"} | ({"donor": f"D{person}"} if naming == "donor" else {})
            columns |= {statement: STATEMENTS[statement][person in tested]} if statement else {}
            path = Path("/cohort", columns.pop("folder", ""), f"{name}.h5")
            rows.append(Row(path, name, "AB"[person % 2], columns=columns, source=FeatureFile(path, name)))
            people[name] = person
    return with_people(Manifest(rows)).cohort(), people


@given(
    samples=st.lists(st.integers(1, 3), min_size=40, max_size=40),
    tested=st.sets(st.integers(0, 39), min_size=5, max_size=10),
    naming=st.sampled_from(list(SAMPLE_IDS)),
    sequence=st.lists(studies, min_size=1, max_size=4),
)
def test_no_stated_test_patient_is_trained_on_and_nobody_is_on_both_sides(
    tmp_path_factory, samples, tested, naming, sequence
):
    reading, entries, told = Reading(tmp_path_factory.getbasetemp()), [], set()
    for number, study in enumerate(sequence):
        cohort, people = drawn_cohort(samples, tested, naming, study["statement"], study["absent"])
        options = InputOptions(split_seed=study["seed"], folds_by=study["folds_by"])
        options = replace(options, holdout_where=("year=2020",)) if study["statement"] == "year" else options
        split = with_split(cohort, reading, options, Record(entries))
        assert split.cohort.errors == []
        told |= tested - study["absent"] if study["statement"] else set()
        assert all(split.folds[name] is None for name, person in people.items() if person in told)
        assert len({(person, split.folds[name]) for name, person in people.items()}) == len(set(people.values()))
        if study["folds_by"] and not told:
            assert len({(person // 4, split.folds[name]) for name, person in people.items()}) <= 10
        recorded = RecordedSplit(str(number), str(number), study["seed"], dict(split.folds), sorted(split.stated))
        entries.append({"split": asdict(recorded), "likenesses": {}})
