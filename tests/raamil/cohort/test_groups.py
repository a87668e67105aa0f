from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raamil import InputError
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import SEVERAL, Patient, Reading, column_values
from raamil.cohort.shortcuts import shortcuts
from raamil.sources.picture import Picture
from raamil.split import Earlier, draw_split
from tests.cohorts import list_cohort, picture, save, write_table


def cohort_of(sizes):
    blocks = [block for block, size in enumerate(sizes) for _ in range(size)]
    patients = [Patient(f"P{n:03d}", "AAB"[n % 3], columns={"Block": (f"b{b}",)}) for n, b in enumerate(blocks)]
    return Cohort(tuple(patients))


def places_by_block(cohort, places):
    found = defaultdict(set)
    for patient in cohort.patients:
        found[" + ".join(patient.columns["Block"])].add(places[patient.id])
    return found


@settings(max_examples=25)
@given(st.lists(st.integers(3, 30), min_size=6, max_size=30), st.integers(0, 99))
def test_each_group_has_one_place_and_each_place_has_each_class(sizes, seed):
    cohort = cohort_of(sizes)
    split = draw_split(cohort, seed, folds_by="block")
    assert (split.faults, split.caveats) == ((), ())
    assert all(len(places) == 1 for places in places_by_block(cohort, split.folds).values())
    assert draw_split(Cohort(cohort.patients[::-1]), seed, folds_by="block").folds == split.folds
    assert draw_split(cohort, seed, Earlier(split.folds), folds_by="block").folds == split.folds


def test_small_groups_give_a_nearly_stratified_split_that_depends_on_the_seed():
    cohort = cohort_of([1, 2, 4, 7] * 12)
    places = draw_split(cohort, 0, folds_by="Block").folds
    sizes = Counter(patient.label for patient in cohort.patients)
    for (label, place), count in Counter((p.label, places[p.id]) for p in cohort.patients).items():
        assert count / sizes[label] == pytest.approx(0.2 if place is None else 0.16, abs=0.02)
    assert draw_split(cohort, 1, folds_by="Block").folds != places


def test_a_split_that_raamil_drew_gives_way_to_the_groups():
    cohort = cohort_of([10] * 10)
    split = draw_split(cohort, 0, Earlier(drawn=draw_split(cohort, 0).folds), folds_by="Block")
    assert split == draw_split(cohort, 0, folds_by="Block")


def test_a_stated_hold_out_stays_and_the_folds_are_dealt_again():
    cohort = cohort_of([10] * 10)
    before = draw_split(cohort, 0).folds
    split = draw_split(cohort, 0, Earlier(stated=before), folds_by="Block")
    assert all((before[name] is None) == (place is None) for name, place in split.folds.items())
    assert all(len(places - {None}) == 1 for places in places_by_block(cohort, split.folds).values())
    assert "both sides of the split" in str(split.caveats[-1])


def test_a_patient_of_two_groups_joins_them():
    cohort = cohort_of([6] * 12)
    cohort = Cohort((*cohort.patients, Patient("X", "A", columns={"Block": ("b0", "b7")})))
    found = places_by_block(cohort, draw_split(cohort, 0, folds_by="Block").folds)
    assert found["b0"] == found["b7"] == found["b0 + b7"]


def test_what_cannot_be_dealt_by_group_is_an_error():
    def error(cohort, column="Block"):
        return str(draw_split(cohort, 0, folds_by=column).faults[0])

    assert "5 groups (b0, b1, b2, b3, b4) cannot fill" in error(cohort_of([9] * 5))
    cohort = cohort_of([9] * 8)
    assert 'no column "site"' in error(cohort, "site")
    assert "X have no Block" in error(Cohort((*cohort.patients, Patient("X", "A", columns={"Block": ("N/A",)}))))
    own = [replace(patient, side="development", fold=n % 5) for n, patient in enumerate(cohort.patients)]
    assert "Remove its fold column" in error(Cohort(tuple(own)))


def test_the_tables_other_columns_reach_the_patients(tmp_path):
    for name in "ab":
        save(picture(0), tmp_path / name / "0.png")
    rows = [("a", "A", "north", "XT"), ("a", "A", "north", "GT"), ("b", "B", "south", "")]
    write_table(tmp_path / "labels.csv", ["id", "label", "Hospital", "Scanner model"], rows)
    patients = list_cohort(Reading(tmp_path)).patients
    assert patients[0].columns == {"Hospital": ("north",), "Scanner model": (SEVERAL,)}
    assert column_values(patients, "scanner_model", "--subgroups") == {"a": SEVERAL, "b": ""}
    assert column_values(patients, "site", "--subgroups") == {"a": "north", "b": "south"}
    with pytest.raises(InputError, match=r"--subgroups.*Hospital, Scanner model"):
        column_values(patients, "age", "--subgroups")


def test_columns_that_give_the_label_away_are_named_and_ids_are_not():
    rng, patients = np.random.default_rng(0), []
    for number in range(80):
        sick = number >= 40
        columns = {
            "scanner": "XY"[sick if number % 10 else not sick],
            "age": str(int(rng.normal(50 + 20 * sick, 8))),
            "batch": f"{sick}-{number % 4}",
            "finding": f"{sick}-{number % 2}",
            "sex": "FM"[rng.integers(2)],
            "serial": str(number),
            "slide_id": f"{sick}-{number}",
        }
        cells = {header: (text,) for header, text in columns.items()}
        patients.append(Patient(str(number), str(sick), sources=(Picture(None, "", (), False),), columns=cells))
    assert [str(warning).split('"')[1] for warning in shortcuts(patients)] == ["scanner", "age", "batch"]
