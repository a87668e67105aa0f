import pytest
import torch
from torch import nn

from raamil.features import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(8,), (3, 8), (2, 3, 8), (2, 3, 5, 8)])
def test_a_frozen_layer_gives_the_same_through_onednn(monkeypatch, shape, bias):
    model, strided = nn.Sequential(nn.Linear(8, 4, bias=bias)), torch.randn(*shape, 2)[..., 0]
    expected = model(strided).detach()
    monkeypatch.setattr(products, "_ONEDNN", True)
    products.freeze(model)
    torch.testing.assert_close(model(strided), expected)
