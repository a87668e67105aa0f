import numpy as np
import pytest

from raamil.tables.ranges import Range

AGES = np.arange(45, 77)
DRAWS = {
    "age": lambda rng, count: rng.normal(58, 13, count).clip(26, 90).round(),
    "skewed marker": lambda rng, count: rng.lognormal(1.5, 1, count).round(2),
    "marker that is often 0": lambda rng, count: rng.lognormal(1, 1, count).round(2) * (rng.random(count) < 0.5),
    "count": lambda rng, count: rng.poisson(2, count),
    "percentage": lambda rng, count: rng.uniform(0, 100, count).round(),
    "signed score": lambda rng, count: rng.normal(-1, 1.2, count).round(1),
}


@pytest.mark.parametrize(
    ("values", "near", "far"),
    [
        (AGES, [38, 25, 95], [999, -9, 0, 61 * 365, 61 * 12, 0.061]),
        (np.linspace(2, 11, 40), [0, 0.6, 30], [0.011, 2000, -1]),
        ([0] * 30 + list(range(1, 11)), [0, 0.5, 25], [0.004, 999, -1]),
        ([0, 1] * 20, [0, 1], [9, 99, -1]),
        ([0] * 40, [0], [1]),
        (np.linspace(-3, 2, 40), [-6, 0, 0.001, 5], [-99, 999]),
        ([*AGES, 61 * 365], [38], [999, 61 * 365]),
    ],
)
def test_other_units_and_codes_are_far_and_unusual_values_are_not(values, near, far):
    usual = Range.fit(np.array(values))
    assert [value for value in [*near, *far] if usual.holds(value)] == near


@pytest.mark.parametrize("patients", [40, 600])
@pytest.mark.parametrize("kind", DRAWS)
def test_ordinary_patients_are_seldom_far(kind, patients):
    rng = np.random.default_rng(0)
    ranges = [Range.fit(DRAWS[kind](rng, patients)) for _ in range(50)]
    assert np.mean([usual.holds(value) for usual in ranges for value in DRAWS[kind](rng, 100)]) >= 0.99


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_skewed_marker_in_another_unit_is_far(factor):
    development, new = DRAWS["skewed marker"](np.random.default_rng(0), (2, 200))
    assert np.mean([Range.fit(development).holds(value) for value in new * factor]) <= 0.01


def test_the_limits_do_not_give_the_oldest_or_youngest_patient_away():
    assert Range.fit(AGES) == Range.fit(AGES + 3) == Range.fit(np.array([41, *AGES, 93])) == Range(20, 200)
