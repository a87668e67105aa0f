import numpy as np
import pytest

from raamil.cohort.covariates import checked_covariates, covariate_values, require_usable
from raamil.cohort.patients import Patient
from raamil.errors import InputError
from raamil.outcomes.classes import Classes
from raamil.tables.covariates import Covariates

AGES = np.random.default_rng(0).integers(30, 85, 40).tolist()


def read(name, values):
    patients = [Patient(f"P{n}", "AB"[n % 2], columns={name: (str(value),)}) for n, value in enumerate(values)]
    found = covariate_values(patients, Covariates.named([name]))
    return checked_covariates(found, patients, Classes()), list(found.values())


@pytest.mark.parametrize(
    ("typed", "number"),
    [("54", 54), ("54,5", 54.5), ("54.0", 54), ("90+", 90), ("> 89", 89), ("54 years", 54), ("", None), ("n/a", None)],
)
def test_numbers_as_people_type_them(typed, number):
    covariates, values = read("age", [typed, *AGES])
    np.testing.assert_equal(covariates.read(values[0]).numbers, [np.nan if number is None else number])
    assert covariates.read(values[0]).notes == ("" if number else "age is missing")


def test_categories_have_one_spelling_and_a_rare_one_is_not_stored():
    covariates, _ = read("sex", ["F", "f ", "M", "M"] * 9 + ["intersex", "unknown"])
    assert covariates.columns[0].categories == ["f", "m"]
    assert covariates.read({"sex": " m"}).numbers.tolist() == [0, 1]
    assert covariates.read({"sex": "male"}).notes == 'sex "male" was not seen in training, and counts as missing'
    assert read("stage", ["1a", "1a", "1b", "1b", "2a", "2a"] * 6)[0].columns[0].categories == ["1a", "1b", "2a"]


def test_a_minus_stays_a_result_in_a_batch_that_has_no_plus():
    covariates, _ = read("HPV", ["+", "+", "-", "-"] * 10)
    (values,) = covariate_values([Patient("new", columns={"hpv": ("-",)})], covariates).values()
    assert covariates.read(values).numbers.tolist() == [0, 1]


@pytest.mark.parametrize("typed", ["999", "-9", "21900", "0.061"])
def test_a_far_number_counts_as_missing_and_is_named(typed):
    covariates, values = read("age", AGES)
    far = covariates.with_ranges(values).read({"age": typed})
    assert (np.isnan(far.numbers).all(), far.out_of_range) == (True, ["age"])
    assert far.notes.startswith(f'age "{typed}" is far outside')


def look_at(development, new):
    covariates, values = read("age", development)
    require_usable(covariates.with_ranges(values), {f"N{n}": {"age": age} for n, age in enumerate(new)}, values)


@pytest.mark.parametrize("unusable", ["old", "21900", ""])
def test_a_look_is_refused_only_if_a_column_is_unusable_for_most(unusable):
    look_at(AGES, [unusable] * 5 + ["60"] * 5)
    with pytest.raises(InputError, match='"age" cannot be used for 6 of the 10'):
        look_at(AGES, [unusable] * 6 + ["60"] * 4)


def test_a_column_that_was_mostly_blank_in_development_may_be_so_at_a_look():
    sparse = [*AGES[:16], *[""] * 24]
    look_at(sparse, [""] * 7 + ["60"] * 3)
    with pytest.raises(InputError, match="age is missing"):
        look_at(sparse, [""] * 10)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("stage", ["", "II", "", "III"] * 10, "gives the label away"),
        ("size", [age + 100 * (n % 2) for n, age in enumerate(AGES)], "gives the label away"),
        ("chart", [f"C-{n}" for n in range(40)], "is an id"),
        ("case", range(100, 140), "is an id"),
        ("MRN", [7919 * n % 100_003 for n in range(40)], "is an id"),
        ("country", ["SE"] * 40, "same for every"),
        ("age", ["fifty", *AGES], r'also "fifty" \(P0\)'),
        ("age", ["999", *AGES], "code for a missing value"),
        ("age", ["-9", *AGES], "code for a missing value"),
        ("size", ["998", *AGES], "code for a missing value"),
        ("count", ["1.200", *(age * 10 for age in AGES)], "between thousands"),
        ("count", ["1,200", *AGES], "comma between thousands"),
        ("weight", ["150 lb", *(f"{age} kg" for age in AGES)], "in one unit"),
    ],
)
def test_a_column_that_would_cheat_or_be_misread_is_refused_by_name(name, values, cause):
    with pytest.raises(InputError, match=f'"{name}".*{cause}'):
        read(name, values)


def test_two_bounds_are_two_groups():
    assert read("age", ["<=65", "<=65", ">65", ">65"] * 10)[0].columns[0].categories == ["<=65", ">65"]


def test_a_few_small_whole_numbers_are_categories_too():
    covariates, _ = read("region", [1, 1, 2, 2, 3, 3] * 7)
    assert covariates.read({"region": "2"}).numbers.tolist() == [2, 0, 1, 0]


def test_a_patients_differing_rows_are_refused_and_never_joined():
    patients = [Patient("P1", columns={"treated": ("No", "Yes")}), Patient("P2", columns={"treated": ("No", "NA")})]
    with pytest.raises(InputError, match=r"different values: P1\."):
        covariate_values(patients, Covariates.named(["treated"]))
