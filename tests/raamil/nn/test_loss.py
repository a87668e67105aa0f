import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from raamil.nn.loss import balanced_weights, focal_loss
from raamil.training import head_kernels


def test_the_loss_is_the_stated_sum():
    logits = torch.tensor([0.3, -1.0, 2.0])
    p, q = logits.softmax(0), [0.05, 0.9, 0.05]
    expected = -1.7 * sum(q[c] * (1 - p[c]) ** 2.5 * p[c].log() for c in range(3))
    torch.testing.assert_close(focal_loss(logits, 1, weight=1.7, gamma=2.5, smoothing=0.15), expected)


def test_without_focus_it_is_smoothed_cross_entropy():
    logits = torch.tensor([0.3, -1.0, 2.0])
    expected = functional.cross_entropy(logits, torch.tensor(2), label_smoothing=0.1)
    torch.testing.assert_close(focal_loss(logits, 2, weight=1, gamma=0, smoothing=0.1), expected)


@pytest.mark.parametrize("gamma", [0, 0.01, 0.5, 1, 4])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_loss_and_gradient_stay_finite_at_certainty(gamma, label, smoothing):
    logits = torch.tensor([200.0, -200.0], requires_grad=True)
    assert logits.softmax(0)[0] == 1
    loss = focal_loss(logits, label, weight=1, gamma=gamma, smoothing=smoothing)
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("gamma", [0, 0.01, 0.5, 1, 4])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("values", [[0.3, -1, 2], [0, 12, 0], [-200, 200, 0], [200, -200, 0]])
def test_the_compiled_loss_and_gradient_are_the_same_even_at_certainty(gamma, smoothing, values):
    logits = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    expected = focal_loss(logits, 1, weight=1.7, gamma=gamma, smoothing=smoothing)
    expected.backward()
    loss, gradient = head_kernels.focal(logits.detach().float().numpy(), 1, 1.7, float(gamma), float(smoothing))
    assert loss == pytest.approx(expected.item(), rel=1e-6, abs=1e-12)
    assert gradient == pytest.approx(logits.grad.numpy(), rel=1e-5, abs=1e-9)


def test_class_weights_are_scikit_learns_balanced_ones():
    labels = [0, 0, 0, 0, 1, 2, 2]
    expected = compute_class_weight("balanced", classes=torch.arange(3).numpy(), y=labels)
    assert balanced_weights(labels, 3) == pytest.approx(expected)
