import pytest

from raamil.tables.values import Numbers, missing_values


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        (["450", "1,200"], [450, None]),
        (["450", "1.200"], [450, None]),
        (["450", "1 200", "1'200"], [450, 1200, 1200]),
        (["450", "1,200,000", "1,200.5"], [450, 1_200_000, 1200.5]),
        (["4,5", "1,200"], [4.5, 1.2]),
        (["4.5", "1.200", "450"], [4.5, 1.2, 450]),
        (["12 mm", "7", "−3", "1e-3"], [12, 7, -3, 0.001]),
    ],
)
def test_a_number_is_read_as_its_column_writes_them_or_not_at_all(column, numbers):
    assert list(map(Numbers.of(column).read, column)) == numbers


@pytest.mark.parametrize("column", [["<=65", ">65"], ["1a", "2b"], ["0", "1+", "2+", "3+"], ["low", "high"]])
def test_groups_and_scores_are_no_numbers(column):
    assert Numbers.of(column) is None


def test_a_dash_is_missing_among_measurements_and_a_result_among_scores():
    assert missing_values(["-", "54", "61", "90+", "NA"]) == {"-", "NA"}
    assert missing_values(["-", "2+", "3+", "NA"]) == {"NA"}


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ("15 22 25 998", "998"),
        ("45 76 -1", "-1"),
        ("0 1 2 -9", "-9"),
        ("45 76 99", ""),
        ("-1 0 1", ""),
        ("-30 5 -9", ""),
    ],
)
def test_only_a_far_off_code_is_doubted(column, codes):
    assert Numbers().codes_among(column.split()) == set(codes.split())
