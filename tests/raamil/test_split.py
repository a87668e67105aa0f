import math
from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient
from raamil.split import Earlier, draw_split

sizes = st.lists(st.integers(6, 60), min_size=2, max_size=6)
seeds = st.integers(0, 10**6)


def cohort_of(sizes):
    return Cohort(tuple(Patient(f"{label}-{n}", f"c{label}") for label, size in enumerate(sizes) for n in range(size)))


@given(sizes, seeds)
def test_the_split_is_complete_disjoint_and_stratified(sizes, seed):
    cohort = cohort_of(sizes)
    split = draw_split(cohort, seed)
    assert (split.faults, split.caveats) == ((), ())
    assert list(split.folds) == [patient.id for patient in cohort.patients]  # One place each.
    assert list(split.folds.values()).count(None) == min(math.ceil(sum(sizes) / 5), sum(size - 5 for size in sizes))
    for label, size in enumerate(sizes):
        counts = Counter(split.folds[f"{label}-{n}"] for n in range(size))
        assert counts.keys() == {None, 0, 1, 2, 3, 4}
        assert abs(counts.pop(None) - size / 5) < 2
        assert max(counts.values()) - min(counts.values()) <= 1
    folds = Counter(fold for fold in split.folds.values() if fold is not None)
    assert max(folds.values()) - min(folds.values()) <= 1


@given(sizes, seeds, st.randoms(use_true_random=False))
def test_the_split_is_blind_to_row_order_and_class_names(sizes, seed, random):
    cohort = cohort_of(sizes)
    patients = [replace(patient, label=str(9 - int(patient.label[1]))) for patient in cohort.patients]
    random.shuffle(patients)
    assert draw_split(Cohort(tuple(patients)), seed).folds == draw_split(cohort, seed).folds


@given(sizes, seeds, st.integers(0, 30))
def test_known_patients_keep_their_places_through_changes(sizes, seed, added):
    before = draw_split(cohort_of(sizes), seed).folds
    patients = list(cohort_of([size + added for size in sizes]).patients[1:])
    patients[0] = replace(patients[0], label="c1")
    after = draw_split(Cohort(tuple(patients)), seed, Earlier(before)).folds
    assert all(after[name] == place for name, place in before.items() if name in after)
    assert abs(list(after.values()).count(None) - len(after) / 5) <= len(sizes)


def test_the_papers_hold_out_and_the_seeds_effect():
    cohort = cohort_of([70, 15, 47, 30])
    assert list(draw_split(cohort, 0).folds.values()).count(None) == 33
    assert draw_split(cohort, 0).folds != draw_split(cohort, 1).folds


def test_a_users_own_partition_is_honoured_and_checked():
    cohort = cohort_of([20, 20])
    own = draw_split(cohort, 5).folds

    def given_as(**columns):
        patients = (replace(p, **{key: value(own[p.id]) for key, value in columns.items()}) for p in cohort.patients)
        return draw_split(Cohort(tuple(patients)), 0)

    def side(fold):
        return "holdout" if fold is None else "development"

    assert given_as(side=side, fold=lambda fold: fold).folds == own
    assert given_as(fold=lambda fold: fold).folds == own
    assert {name: side(fold) for name, fold in given_as(side=side).folds.items()} == {
        n: side(f) for n, f in own.items()
    }
    assert "No patient is in the hold-out" in str(given_as(side=lambda _: "development").faults[0])
    assert "No patient is in fold 3 or fold 4" in str(given_as(fold=lambda fold: fold and fold % 3).faults[0])
