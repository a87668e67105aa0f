import pytest

from raamil.cohort.audit import audit
from raamil.cohort.manifest_file import manifest_csv
from raamil.cohort.patients import Reading
from raamil.split import draw_split
from tests.cohorts import feature_cohort, write_table

IDS = [f"P{number:02}" for number in range(40)]
DAYS = [str(number * 37 % 11 * 30) for number in range(40)]
STATUS = ["Dead", "Alive"] * 20
SURVIVAL = {"survival": ("days", "status=Dead")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return feature_cohort(tmp_path_factory.mktemp("cohort"), IDS)


@pytest.fixture
def read(folder, tmp_path):
    def reading(days=(), status=(), more_rows=(), **options):
        rows = zip(IDS, [*days, *DAYS[len(days) :]], [*status, *STATUS[len(status) :]], strict=True)
        table = write_table(tmp_path / "table.csv", ["patient_id", "days", "status"], [*rows, *more_rows])
        return audit(Reading(folder, table, features=True, **(options or SURVIVAL)))

    return reading


def labels(cohort):
    assert not cohort.errors
    return {patient.id: patient.label for patient in cohort.patients}


def test_a_time_of_zero_and_ties_are_ordinary(read):
    cohort = read()
    assert list(labels(cohort).values())[:2] == ["0", "120+"]
    assert (cohort.warnings, draw_split(cohort, 0).faults) == ([], ())


@pytest.mark.parametrize(
    ("status", "event"),
    [
        (["1", "0"], "1"),
        (["1.0", "2.0"], "1"),
        (["1:DECEASED", "0:LIVING"], "1:DECEASED"),
        (["dead ", "Alive"], "DEAD"),
    ],
)
def test_the_event_is_whichever_value_is_stated(read, status, event):
    assert labels(read(status=status * 20, survival=("days", f"status={event}"))) == labels(read())


def test_a_time_may_have_a_decimal_comma_and_a_unit(read):
    assert labels(read(["12,5 days", "7 days"]))["P00"] == "12.5"


@pytest.mark.parametrize("blank", ["", "NA", "[Not Available]"])
def test_a_blank_time_or_status_leaves_the_patient_out_by_name(read, blank):
    cohort = read([blank], ["Dead", blank])
    assert list(labels(cohort)) == IDS[2:]
    assert "2 patients have no value" in cohort.warnings[0]
    assert "P00, P01" in cohort.warnings[0]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"days": ["-3"]}, "negative times -3 (P00)"),
        ({"days": ["2020-01-05"] * 40}, "holds dates"),
        ({"days": ["05.01.2020"] * 40}, "holds dates"),
        ({"days": ["20200105"] * 40}, "holds dates"),
        ({"days": ["about a year"]}, 'must hold numbers, and has "about a year" (P00)'),
        ({"days": ["9999"]}, "looks like a code"),
        ({"status": ["1", "0"] * 20}, 'never has the value "Dead". It has "0", "1"'),
        ({"status": ["Lost"]}, 'has "Alive", "Dead", "Lost"'),
        ({"more_rows": [("P00", "0", "Alive")]}, '"status", the rows of these patients differ: P00'),
        ({"more_rows": [("P00", "5", "Dead")]}, '"days", the rows of these patients differ: P00'),
    ],
)
def test_a_table_that_cannot_be_read_as_survival_is_refused_with_the_cause(read, table, said):
    (error,) = read(**table).errors
    assert "table.csv" in error
    assert said in error


def test_a_third_status_can_be_declared_missing(read):
    assert list(labels(read(status=["Lost"], missing_labels=("lost",), **SURVIVAL))) == IDS[1:]


def test_too_few_events_are_refused(read):
    (fault,) = draw_split(read(status=["Alive"] * 24), 0).faults
    assert "Only 6 development patients have the event status=Dead" in str(fault)


def test_a_cohort_with_no_censoring_is_a_cohort(read):
    assert not draw_split(read(status=["Dead"] * 40), 0).faults


def test_each_fold_has_its_share_of_high_values(read):
    cohort = read([str(number**3) for number in range(40)], continuous="days")
    folds = draw_split(cohort, 0).folds
    assert {folds[name] for name in IDS[30:]} == {None, 0, 1, 2, 3, 4}


def test_a_value_with_two_levels_is_sent_to_classes(read):
    (fault,) = draw_split(read(["0", "1"] * 20, continuous="days"), 0).faults
    assert "--label-column days" in str(fault)


def test_times_given_as_a_diagnosis_get_one_error_that_names_both_flags(read):
    cohort = read([str(100 + number) for number in range(40)], label_column="days")
    (fault,) = draw_split(cohort, 0).faults
    assert (cohort.errors, "--continuous" in str(fault), "--survival" in str(fault)) == ([], True, True)


def test_the_manifest_gives_the_same_survival(read, tmp_path):
    cohort = read([""])
    (tmp_path / "manifest.csv").write_bytes(manifest_csv(cohort.manifest))
    again = audit(Reading(tmp_path, manifest=tmp_path / "manifest.csv", features=True, **SURVIVAL))
    assert labels(again) == labels(cohort)


def test_a_value_that_looks_like_a_code_can_be_kept(read):
    assert labels(read(["9999"], keep_labels=("9999",), **SURVIVAL))["P00"] == "9999"


@pytest.mark.parametrize(("first", "are_dates"), [(100, False), (43_831, True)])
def test_a_column_named_after_a_date_holds_dates_only_if_its_values_fit(folder, tmp_path, first, are_dates):
    rows = zip(IDS, range(first, first + 40), STATUS, strict=True)
    table = write_table(tmp_path / "table.csv", ["patient_id", "days_from_index_date", "status"], rows)
    cohort = audit(Reading(folder, table, features=True, survival=("days_from_index_date", "status=Dead")))
    assert ["holds dates" in error for error in cohort.errors] == [True] * are_dates
