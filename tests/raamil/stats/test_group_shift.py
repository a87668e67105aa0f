import numpy as np
import pytest

from raamil.stats.familiarity import Familiarity
from raamil.stats.group_shift import SIGNIFICANCE, GroupShift

WIDTH = 64
MIXING = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) / np.arange(1, WIDTH + 1)[:, None]


def patients(rng, truth):
    return rng.standard_t(6, (len(truth), WIDTH)) @ MIXING + 1.5 * truth[:, None] * (np.arange(WIDTH) < 8)


@pytest.mark.parametrize(("ill", "shift", "least", "most"), [(0.3, 0, 0, 4), (0.9, 0, 0, 4), (0.3, 0.3, 36, 40)])
def test_a_group_is_called_different_for_a_slight_shift_and_not_for_its_mix_of_classes(ill, shift, least, most):
    fired, familiar = 0, []
    for seed in range(40):
        rng, truth, folds = np.random.default_rng(seed), (np.arange(150) % 10 < 3) * 1, np.arange(150) // 30
        development = patients(rng, truth)
        test, familiarity = GroupShift.fit(development, truth, folds), Familiarity.fit(development, folds)
        new = patients(rng, (np.arange(40) < 40 * ill) * 1) + shift * rng.normal(size=WIDTH)
        fired += test.p_value(new, familiarity.spread, np.array([1 - ill, ill])) < SIGNIFICANCE
        familiar += map(familiarity.knows, new)
    assert least <= fired <= most
    assert np.mean(familiar) > 0.9
    assert test.p_value(new[:4], familiarity.spread, np.array([0.5, 0.5])) is None
