"""Both implementations, held to the paper's equations written as plain loops in float64."""

import copy

import numpy as np
import pytest
import torch

from raamil.features.cache import Blocks
from raamil.nn import products
from raamil.nn.loss import FocalLoss, focal_loss
from raamil.nn.neighbours import grid_index, neighbour_distances, neighbour_index
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings
from raamil.training import compiled_step, token_kernels
from raamil.training.compiled_step import CompiledNetwork
from tests.cohorts import on_grid

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def by_the_paper(network, tokens, places, k):
    refined, z = [], tokens.flatten(0, 1)
    for i, (source, row, column) in enumerate(places):
        if (raa := network.raa) is None:
            refined.append(z[i])
        else:
            near = [
                j
                for j, (s, r, c) in enumerate(places)
                if s == source and abs(r - row) <= k // 2 and abs(c - column) <= k // 2
            ]
            d = [((z[i] - z[j]) ** 2).sum() / z.shape[1] for j in near]
            f = [
                raa.affinity_out.weight[0] @ (raa.affinity_in.weight[:, 0] * x + raa.affinity_in.bias).relu() for x in d
            ]
            e = torch.stack(f).exp()
            mixed = sum(share * z[j] for share, j in zip(e / e.sum(), near, strict=True))
            normed = (mixed - mixed.mean()) / (mixed.var(correction=0) + 1e-5).sqrt() * raa.norm.weight + raa.norm.bias
            refined.append(z[i] + raa.gate * (normed - z[i]))
    w_a, w_b = network.attention.w_ab.weight.chunk(2)
    e = torch.stack([network.attention.w_c.weight[0] @ ((w_a @ x).tanh() * (w_b @ x).sigmoid()) for x in refined]).exp()
    return network.classifier(sum(w * x for w, x in zip(e / e.sum(), refined, strict=True)))


def build(model, k, grid, width=21):
    torch.manual_seed(k)
    settings = TrainingSettings(model=model, kernel_size=k, attention_width=19, classifier_width=9)
    network = MILNetwork(settings, width=width, classes=3).eval()
    tokens = torch.randn(2, grid[0] * grid[1], width) * torch.rand(2, grid[0] * grid[1], 1) * 2
    return network, tokens.half().float()


def blocks(tokens, index):
    return Blocks(tokens.half(), neighbour_distances(tokens, index), index)


def ragged_places():
    """Grids of three sizes with holes, an island, and a source of one token; each in no order."""
    rng, places = np.random.default_rng(0), []
    for source, (rows, columns) in enumerate([(5, 7), (1, 1), (9, 2)]):
        cells = rng.permutation(list(np.ndindex(rows, columns)))[: max(rows * columns * 2 // 3, 1)]
        places += [(source, row, column) for row, column in cells.tolist()]
    return [*places, (2, 5000, 3000)]


@pytest.mark.parametrize(
    "path", ["torch", "compiled", "compiled on oneDNN", "compiled in parts", pytest.param("cuda", marks=cuda)]
)
@pytest.mark.parametrize(
    ("model", "k", "grid"),
    [
        ("raa", 3, (4, 5)),
        ("raa", 5, (6, 5)),
        ("raa", 7, (7, 8)),
        ("raa", 7, (2, 3)),
        ("raa", 1, (2, 2)),
        ("vanilla", 3, (3, 4)),
        ("raa", 3, "ragged"),
        ("raa", 7, "ragged"),
    ],
)
def test_outputs_and_gradients_follow_the_equations(model, k, grid, path, monkeypatch):
    if grid == "ragged":
        places = ragged_places()
        network, tokens = build(model, k, (len(places), 1))
        tokens, index = tokens[:1], neighbour_index(torch.tensor(places), k)
    else:
        places = list(np.ndindex(2, *grid))
        network, tokens = build(model, k, grid)
        index = grid_index(grid, k)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
        if network.raa is not None:
            network.raa.gate.fill_(0.6)
    reference, terms = copy.deepcopy(network).double(), {"weight": 1.5, "gamma": 1.5, "smoothing": 0.1}
    expected = by_the_paper(reference, tokens.double(), places, k)
    focal_loss(expected, 1, **terms).backward()

    if path.startswith("compiled"):
        if "oneDNN" in path and not torch.backends.mkldnn.is_available():
            pytest.skip("this torch has no oneDNN")
        monkeypatch.setattr(products, "_ONEDNN", "oneDNN" in path)
        if "parts" in path:
            monkeypatch.setattr(compiled_step, "WHOLE_VALUES", 0)
            monkeypatch.setattr(compiled_step, "PART_VALUES", 7 * tokens.shape[-1])
        compiled, bag = CompiledNetwork(network), blocks(tokens, index)
        bag = bag if model == "raa" else Blocks(bag.tokens)
        found = compiled(bag)
        compiled.backpropagate(bag, 1, FocalLoss([1, terms["weight"]], terms["gamma"], terms["smoothing"]))
    else:
        device = "cuda" if path == "cuda" else "cpu"
        bag = blocks(tokens, index).to(device)
        found = network.to(device)(bag.tokens.float(), bag.distances, bag.index).cpu()
        focal_loss(found, 1, **terms).backward()

    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=1e-5)
    for (name, ours), theirs in zip(network.named_parameters(), reference.parameters(), strict=True):
        assert theirs.grad.abs().max() > 0 or k == 1, name
        tolerance = 1e-4 * theirs.grad.abs().max().item() + 1e-9
        torch.testing.assert_close(ours.grad.cpu().double(), theirs.grad, rtol=0, atol=tolerance, msg=name)


def test_raa_starts_at_gate_zero_where_it_is_the_vanilla_model():
    (raa, tokens), (vanilla, _) = build("raa", 5, (4, 4)), build("vanilla", 5, (4, 4))
    assert raa.raa.gate.item() == 0
    assert torch.equal(raa(*on_grid(tokens, (4, 4), 5)), vanilla(tokens))
    raa.raa.gate.data.fill_(0.1)
    assert not torch.allclose(raa(*on_grid(tokens, (4, 4), 5)), vanilla(tokens))


def test_the_kernels_exp_is_exact_to_float32_and_keeps_nan():
    values = np.linspace(-80, 40, 5001, dtype=np.float32)
    np.testing.assert_allclose(
        [token_kernels.quick_exp(value) for value in values], np.exp(values.astype(float)), rtol=3e-7
    )
    assert np.isnan(token_kernels.quick_exp(np.float32("nan")))


def test_every_finite_float16_is_widened_exactly():
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    token_kernels.widen(halves.view(np.int16), found := np.empty(len(halves), np.float32))
    np.testing.assert_array_equal(found, halves.astype(np.float32))


def test_the_compiled_path_agrees_where_activations_saturate():
    network, tokens = build("raa", 3, (4, 4))
    network.raa.gate.data.fill_(0.5)
    tokens = (300 * tokens).half().float()
    found = CompiledNetwork(network)(blocks(tokens, grid_index((4, 4), 3)))
    torch.testing.assert_close(found, network(*on_grid(tokens, (4, 4))), rtol=1e-3, atol=1e-3)
