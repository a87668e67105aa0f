import pytest
import torch
from torch import nn

from raamil.nn import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(8,), (3, 8), (2, 3, 8), (2, 3, 5, 8)])
def test_a_frozen_layer_gives_the_same_through_onednn(monkeypatch, shape, bias):
    model, strided = nn.Sequential(nn.Linear(8, 4, bias=bias)), torch.randn(*shape, 2)[..., 0]
    expected = model(strided).detach()
    monkeypatch.setattr(products, "_ONEDNN", True)
    products.freeze(model)
    torch.testing.assert_close(model(strided), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_transposed_matrices_multiply_the_same_through_onednn(monkeypatch, rows):
    left, right = torch.randn(9, rows)[1:], torch.randn(9, 4)[1:]
    monkeypatch.setattr(products, "_ONEDNN", True)
    torch.testing.assert_close(products.linear(left.T, right.T), left.T @ right)
