import pytest

from raamil import InputError
from raamil.cohort.audit import audit
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Reading
from raamil.outer_folds import dealt_folds, published_folds
from tests.cohorts import feature_cohort, tokens, write_features, write_table

IDS = [f"P{number:02}" for number in range(30)]
SLIDES = [f"{name}-DX1.a1" for name in IDS] + ["P00-DX2.b2"]
TESTED = {"P00", "P01", "P02"}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """P00 has two slides, and P28 and P29 are one person."""
    folder = tmp_path_factory.mktemp("cohort")
    rows = []
    for number, slide in enumerate(SLIDES):
        write_features(folder / f"{slide}.h5", tokens(number))
        patient = number % 30
        rows.append((IDS[patient], slide, "AB"[patient < 8], f"site {patient % 3}", f"D{min(patient, 28)}"))
    write_table(folder / "labels.csv", ["case_id", "slide_id", "label", "site", "donor_id"], rows)
    return audit(Reading(folder, features=True))


def held_out(fold):
    return {name for name, side in fold.sides.items() if side == HOLDOUT}


def clam(path, train, test, val=()):
    columns = [[*names, *[""] * (40 - len(names))] for names in (train, val, test)]
    return write_table(path, ["", "train", "val", "test"], zip(range(40), *columns, strict=True))


def test_everyone_is_tested_once_with_each_class_in_each_fold_and_each_person_whole(cohort):
    folds = [held_out(fold) for fold in dealt_folds(cohort, None, 0, None)]
    assert (len(folds), sorted(name for fold in folds for name in fold)) == (5, IDS)
    assert all(fold & set(IDS[:8]) and ("P28" in fold) == ("P29" in fold) for fold in folds)


def test_the_seed_decides_the_folds(cohort):
    assert dealt_folds(cohort, 5, 0, None) == dealt_folds(cohort, 5, 0, None) != dealt_folds(cohort, 5, 1, None)


def test_whole_sites_are_left_out_and_few_sites_make_few_folds(cohort):
    """One person is at two of the three sites, which joins those."""
    folds = dealt_folds(cohort, None, 0, "site")
    assert sorted(map(held_out, folds), key=len) == [set(IDS[::3]), set(IDS) - set(IDS[::3])]


def test_more_folds_than_the_smallest_class_has_patients_are_refused(cohort):
    with pytest.raises(InputError, match='Only 8 patients are "B", so 9 outer folds'):
        dealt_folds(cohort, 9, 0, None)


def test_a_test_patients_other_slide_is_not_trained_on_and_is_counted(cohort, tmp_path):
    path = clam(tmp_path / "splits_0.csv", [*SLIDES[6:], "X-DX1.c3"], SLIDES[:3], SLIDES[3:5])
    (fold,) = published_folds(cohort, [path], None)
    assert (held_out(fold), fold.parted, fold.strangers) == (TESTED, 1, 1)
    assert (fold.sides["P03"], "P05" in fold.sides) == (DEVELOPMENT, False)


def test_a_test_patients_other_id_is_not_trained_on(cohort, tmp_path):
    (fold,) = published_folds(cohort, [clam(tmp_path / "split.csv", IDS[:29], IDS[29:])], None)
    assert (held_out(fold), fold.parted) == ({"P28", "P29"}, 1)


@pytest.mark.parametrize("above", ["sep=,", "Our splits,,,"])
def test_a_line_above_a_split_files_header_is_passed_over(cohort, tmp_path, above):
    path = clam(tmp_path / "split.csv", IDS[3:], IDS[:3])
    path.write_text(f"{above}\n{path.read_text()}")
    assert held_out(*published_folds(cohort, [path], None)) == TESTED


def test_clams_table_of_ticks_is_read(cohort, tmp_path):
    rows = [(slide, number > 2, False, number <= 2) for number, slide in enumerate(SLIDES[:30])]
    path = write_table(tmp_path / "splits_0_bool.csv", ["", "train", "val", "test"], rows)
    assert held_out(*published_folds(cohort, [path], None)) == TESTED


def test_a_table_with_a_column_for_each_fold_is_read(cohort, tmp_path):
    sides = ["test"] * 3 + ["val"] + ["train"] * 26
    rows = zip(IDS, SLIDES, [0, 1] * 15, sides, ["train"] * 3 + sides[:-3], strict=False)
    path = write_table(tmp_path / "k=all.csv", ["case_id", "slide_id", "label", "fold_0", "fold_1"], rows)
    assert list(map(held_out, published_folds(cohort, [path], None))) == [TESTED, {"P03", "P04", "P05"}]


@pytest.mark.parametrize(
    ("train", "test", "said"),
    [
        ([f"Q{n}" for n in range(30)], ["P00"], "of another cohort"),
        (IDS, [], "none of this cohort's patients in a test"),
    ],
)
def test_a_split_file_that_cannot_serve_is_refused(cohort, tmp_path, train, test, said):
    with pytest.raises(InputError, match=f"split.csv.*{said}"):
        published_folds(cohort, [clam(tmp_path / "split.csv", train, test)], None)


def test_hipts_splits_test_552_patients_820_times(real_cohorts):
    cohort = audit(Reading(real_cohorts / "tcga-breast-features", features=True))
    folds = published_folds(cohort, sorted((real_cohorts / "tcga-breast-extras/splits").iterdir()), None)
    tested = [name for fold in folds for name in held_out(fold)]
    assert (len(set(tested)), len(tested)) == (552, 820)
    assert all(1 <= fold.parted <= 10 for fold in folds)


def test_the_rows_numbers_are_not_taken_for_numbered_patients(tmp_path):
    numbered = audit(Reading(feature_cohort(tmp_path / "cohort", list(map(str, range(1, 21)))), features=True))
    rows = [(row, row + 1, "test" if row < 3 else "train") for row in range(30)]
    path = write_table(tmp_path / "folds.csv", ["", "case_id", "fold_0"], rows)
    assert held_out(*published_folds(numbered, [path], None)) == {"1", "2", "3"}


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ([], "lists no patients"),
        (["tset", "test"] + ["train"] * 28, "has tset"),
        (["test"] * 2 + ["Lernen"] * 28, "has Lernen"),
    ],
)
def test_a_table_of_folds_with_no_rows_or_a_slip_is_refused(cohort, tmp_path, cells, said):
    path = write_table(tmp_path / "folds.csv", ["case_id", "fold_0"], zip(IDS, cells, strict=False))
    with pytest.raises(InputError, match=said):
        published_folds(cohort, [path], None)
