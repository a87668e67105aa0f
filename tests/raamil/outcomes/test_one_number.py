import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn.metrics import mean_absolute_error, r2_score

from raamil.nn.settings import TrainingSettings
from raamil.outcomes.continuous import Continuous
from raamil.outcomes.survival import Survival
from raamil.outcomes.table import PredictionTable
from raamil.selection.scale_choice import choose_scale

SURVIVAL = Survival("days", "status", "Dead")


def continuous(values):
    return Continuous("marker").settled([str(value) for value in values])


def followed(risks, rng):
    times, last_visits = rng.exponential(np.exp(-risks)), rng.exponential(2, len(risks))
    return np.column_stack([np.minimum(times, last_visits), times < last_visits])


def test_the_figures_of_a_value_are_scikit_learns_and_scipys():
    truth, noise = np.random.default_rng(0).normal(5, 2, (2, 50))
    predicted = truth + noise - 4
    figures = [metric.of(truth, predicted[:, None]) for metric in continuous(truth).metrics]
    expected = [r2_score(truth, predicted), mean_absolute_error(truth, predicted), pearsonr(truth, predicted)[0]]
    assert figures == pytest.approx(expected)


def test_a_constant_prediction_has_no_correlation():
    truth = np.arange(30.0)
    assert np.isnan(continuous(truth).metrics[-1].of(truth, np.full((30, 1), 0.1)))


@pytest.mark.parametrize("fault", ["outlier", "skew"])
def test_a_ridge_withstands_a_markers_long_tail(fault):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 10))
    values = features[:, 0] + rng.normal(0, 0.5, 300)
    values = np.exp(1.5 * values) if fault == "skew" else np.append(1e6, values[1:])
    weight, _ = continuous(values[:100]).fit_linear(features[:100], values[:100])
    assert pearsonr(features[100:] @ weight[0], features[100:, 0])[0] > 0.9


def test_the_90_percent_interval_holds_that_share_of_skewed_new_values():
    rng = np.random.default_rng(0)
    held = []
    for known, new in rng.lognormal(size=(200, 2, 40)):
        ends = continuous(known).calibrate(known, np.ones((40, 1)), ()).columns((), np.ones((40, 1)))
        held.append(np.mean((ends["low"] <= new) & (new <= ends["high"])))
    assert np.mean(held) == pytest.approx(0.9, abs=0.015)


def test_predicted_survival_is_the_true_one_whatever_the_risks_scale():
    rng = np.random.default_rng(0)
    risks = rng.normal(size=1500)
    scale = SURVIVAL.calibrate(followed(risks, rng), 7 + risks[:, None] / 5, [0.5])
    new = np.array([-1.0, 0.5])
    columns = scale.columns((), 7 + new[:, None] / 5)
    assert columns["survival_0.5"] == pytest.approx(np.exp(-0.5 * np.exp(new)), abs=0.03)
    assert columns["risk_group"] == ["low", "high"]


def test_risks_that_point_the_wrong_way_give_everyone_one_survival():
    rng = np.random.default_rng(0)
    risks = rng.normal(size=100)
    scale = SURVIVAL.calibrate(followed(risks, rng), -risks[:, None], [0.5])
    assert len(set(scale.columns((), risks[:, None])["survival_0.5"])) == 1


@pytest.mark.parametrize("outcome", [SURVIVAL, Continuous("marker", 1, 2)], ids=lambda outcome: outcome.kind)
def test_a_networks_gradient_is_the_slope_of_its_loss(outcome):
    truth = outcome.truth_of(["0", "1", "1", "9"])
    loss = outcome.loss(truth, TrainingSettings())
    for row in truth.tolist():
        logit = torch.tensor([0.3], dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(lambda logit, row=row: loss(logit, row), logit)


@pytest.mark.parametrize(
    ("outcome", "labels", "header"),
    [
        (SURVIVAL, ["0", "1.5+", ""], b"patient_id,time,event,risk,site"),
        (Continuous("marker"), ["-3", "1e-07", ""], b"patient_id,value,prediction,site"),
    ],
)
def test_a_table_of_predictions_reads_back(outcome, labels, header):
    table = PredictionTable(outcome, ["007", "=1", "c"], labels, np.array([[-0.1], [0], [2]]), {"site": list("abc")})
    again = PredictionTable.from_csv(outcome, table.to_csv())
    assert table.to_csv().splitlines()[0] == header
    assert (again.ids, again.labels, again.extras) == (table.ids, labels, table.extras)
    assert (again.outputs == table.outputs).all()


def test_the_scout_keeps_the_scale_with_skill_where_events_are_few():
    rng = np.random.default_rng(0)
    risks = rng.normal(-2, 2, 400)
    times = rng.exponential(np.exp(-risks))
    truth = np.column_stack([times.clip(max=0.15), times < 0.15])
    by_scale = np.array([risks - risks[truth[:, 1] == 1].mean() + 2, rng.normal(0, 0.1, 400)])[..., None]
    assert SURVIVAL.losses(truth, by_scale[0]).min() >= 0
    assert choose_scale(SURVIVAL, SURVIVAL.main_metric, truth, by_scale)[0] == 0


@pytest.mark.parametrize(("shift", "skilled"), [(0, True), (15, False)])
def test_predictions_that_are_worse_than_the_average_are_not_better_than_chance(shift, skilled):
    truth = np.arange(30.0)
    outcome = continuous(truth)
    table = PredictionTable(outcome, list(map(str, truth)), list(map(str, truth)), truth[:, None] + shift)
    assert (outcome.assessment(table).p_value(outcome.main_metric) < 0.05) == skilled
