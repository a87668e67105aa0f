import copy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from raamil.errors import MachineError
from raamil.features.cache import TokenCache
from raamil.images.positions import Frame
from raamil.nn.bag import Bag, all_cells
from raamil.nn.loss import focal_loss
from raamil.nn.neighbours import neighbour_distances, neighbour_index
from raamil.nn.network import MILNetwork
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.continuous import Continuous
from raamil.training import compiled_step
from raamil.training.compiled_step import can_compile
from raamil.training.jobs import DevelopmentBag, Diverged, FoldJob, best_epoch
from raamil.training.sampling import sample
from raamil.training.trainer import Trainer, train_fold
from tests.cohorts import TWO_CLASSES, on_grid

CPU = torch.device("cpu")


@pytest.fixture
def job(tmp_path):
    cache, bags = TokenCache(tmp_path, "encoder", (3, 3), 8), []
    torch.manual_seed(0)
    for number in range(30):
        tokens, label = torch.randn(9, 8), int(number % 3 == 0)
        tokens[number % 9, 0] += 12 * label
        cache.store(f"image{number}", tokens.half())
        bags.append(DevelopmentBag((f"image{number}",), label, number % 5))
    return FoldJob(cache, tuple(bags), TWO_CLASSES, 0, TrainingSettings(learning_rate=3e-3, max_epochs=8), seed=0)


def with_settings(job, **changes):
    return replace(job, settings=replace(job.settings, **changes))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_fold_learns_and_keeps_its_best_epochs_weights(job, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    result = train_fold(job, torch.device(device))
    assert result.history[result.best_epoch].val_figures["weighted_f1"] == 1
    network = MILNetwork(job.settings, width=8, classes=2).eval()
    network.load_state_dict(safetensors.torch.load(result.weights))
    again = [
        network(*on_grid(job.cache.tokens(bag.keys), (3, 3))).softmax(0).tolist() for bag in job.bags if bag.fold == 0
    ]
    np.testing.assert_allclose(again, result.outputs[result.best_epoch], atol=1e-5)


def test_a_fold_depends_on_its_job_alone(job):
    first = train_fold(job, CPU)
    torch.manual_seed(99)
    assert train_fold(job, CPU).weights == first.weights
    assert train_fold(replace(job, seed=1), CPU).weights != first.weights


@pytest.mark.parametrize("compiled", [True, False])
def test_class_weights_change_a_one_bag_step(job, compiled):
    def move(weights):
        torch.manual_seed(0)
        trainer = Trainer(job, CPU, compiled)
        assert trainer.loss.class_weights == pytest.approx([0.75, 1.5])
        trainer.loss = replace(trainer.loss, class_weights=weights)
        # Adam's first step is blind to the gradient's size, unless eps is far larger.
        trainer.optimiser.param_groups[0].update(eps=1e4, lr=1e4, weight_decay=0)
        weight = trainer.network.classifier[0].weight.detach()
        before = weight.clone()
        trainer.step(job.bags[3])
        return weight - before

    plain = move([1, 1])
    assert plain.abs().max() > 1e-3
    torch.testing.assert_close(move([1, 3]), 3 * plain, rtol=1e-3, atol=1e-7)


SAMPLED = {"standardise": True, "token_share": 0.5, "gate_start": 0.3, "gate_learning_rate": 0.02}


@pytest.mark.parametrize("recipe", [{}, SAMPLED], ids=["paper", "sampled"])
@pytest.mark.parametrize("model", ["raa", "vanilla"])
def test_compiled_steps_are_those_of_autograd_and_torchs_adamw(job, model, recipe):
    """With dropout, a change of rate, and bags that grow and shrink."""
    bags = [
        replace(bag, keys=tuple(f"image{n}" for n in range(i, i + 1 + i % 4))) for i, bag in enumerate(job.bags[:20])
    ]
    job = with_settings(job, model=model, weight_decay=0.3, **recipe)

    def trained(compiled):
        torch.manual_seed(0)
        trainer = Trainer(job, CPU, compiled)
        losses = [trainer.step(bag) for bag in bags]
        trainer.optimiser.param_groups[0]["lr"] /= 2
        losses += [trainer.step(bag) for bag in bags]
        weights = trainer.network.state_dict()
        # A hidden unit that is on for every distance has a bias that the softmax cancels: Adam moves it by rounding.
        weights.pop("raa.affinity_in.bias", None)
        return torch.stack(losses), weights, trainer.validate()

    torch.testing.assert_close(trained(True), trained(False), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("recipe", [{}, SAMPLED], ids=["paper", "sampled"])
def test_a_bag_taken_in_parts_gives_the_same_steps_in_a_fraction_of_the_memory(tmp_path, recipe, monkeypatch):
    torch.manual_seed(0)
    cache = TokenCache(tmp_path, "slides", None, 1024)
    cache.store("slide", torch.randn(16_000, 1024).half(), all_cells((160, 100)))
    bags = tuple(DevelopmentBag(("slide",), label, fold) for label in (0, 1) for fold in (0, 1))
    job = FoldJob(
        cache, bags, TWO_CLASSES, 0, TrainingSettings(attention_width=8, **{"gate_start": 0.3} | recipe), seed=0
    )

    def losses_and_peak():
        torch.manual_seed(0)
        trainer = Trainer(job, CPU)
        tracemalloc.start()
        losses = torch.stack([trainer.step(bag) for bag in bags[:2]])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return losses, peak

    whole, whole_peak = losses_and_peak()
    monkeypatch.setattr(compiled_step, "WHOLE_VALUES", 2**20)
    monkeypatch.setattr(compiled_step, "PART_VALUES", 2**19)
    parted, parted_peak = losses_and_peak()
    torch.testing.assert_close(parted, whole, rtol=1e-3, atol=1e-5)
    assert parted_peak < 0.6 * whole_peak


class WithMaximum(MILNetwork):
    def pool(self, tokens, *neighbours):
        embedding, logits = super().pool(tokens, *neighbours)
        return embedding + tokens.amax((0, 1)), logits


@pytest.mark.parametrize("addition", ["a layer", "another activation", "a tensor", "another pooling"])
def test_what_the_compiled_step_does_not_know_trains_in_torch(job, addition, monkeypatch):
    plain = MILNetwork.__init__

    def extended(network, *arguments, **keywords):
        plain(network, *arguments, **keywords)
        if addition == "a layer":
            network.classifier.append(torch.nn.Linear(2, 2))
        elif addition == "another activation":
            network.classifier[1] = torch.nn.Tanh()
        elif addition == "another pooling":
            network.__class__ = WithMaximum
        else:
            network.attention.register_buffer("scale", torch.tensor(9.0))
            network.attention.register_forward_hook(lambda module, _, logits: logits * module.scale)

    assert can_compile(Trainer(job, CPU).network)
    monkeypatch.setattr(MILNetwork, "__init__", extended)
    trainer = Trainer(with_settings(job, dropout=0), CPU)
    bag, before = job.bags[3], copy.deepcopy(trainer.network)
    blocks = job.cache.blocks(bag.keys, 3)
    logits = before(blocks.tokens.float(), blocks.distances, blocks.index)
    assert trainer.step(bag) == focal_loss(logits, bag.truth, weight=1.5, gamma=2, smoothing=0.05)
    assert not torch.equal(trainer.network.classifier[-1].weight, before.classifier[-1].weight)


def test_ragged_entries_give_the_bag_and_the_neighbours_that_were_stored(tmp_path):
    cache, sources = TokenCache(tmp_path, "ragged", None, 8), []
    for key, cells in {"one": [[0, 0], [0, 1], [4, 4]], "two": [[1, 1], [0, 0]]}.items():
        sources.append(Bag.of_source(torch.randn(len(cells), 8).half(), torch.tensor(cells), Frame((5, 5))))
        cache.store(key, sources[-1].tokens, torch.tensor(cells))
    cache.prepare(["one", "two"], 3)
    bag, blocks = Bag.of_sources(sources), cache.blocks(["one", "two"], 3)
    assert torch.equal(cache.bag(["one", "two"]).places, bag.places)
    assert torch.equal(blocks.tokens, bag.tokens[None])
    assert [sorted(set(row) - {-1}) for row in blocks.index.tolist()] == [[0, 1], [0, 1], [2], [3, 4], [3, 4]]
    assert torch.equal(blocks.index, neighbour_index(bag.places, 3))
    assert torch.equal(blocks.distances, neighbour_distances(bag.tokens[None].float(), blocks.index))


def test_gate_norms_and_biases_do_not_decay(job):
    trainer = Trainer(job, CPU)
    decay = {id(p): group["weight_decay"] for group in trainer.optimiser.param_groups for p in group["params"]}
    for name, parameter in trainer.network.named_parameters():
        assert (decay[id(parameter)] == 0) == any(word in name for word in ("gate", "norm", "bias")), name


def test_a_stalled_fold_lowers_its_rate_and_then_stops(job):
    stalled = with_settings(job, learning_rate=1e-7, max_epochs=6, lr_patience=1)
    assert [epoch.lr for epoch in train_fold(stalled, CPU).history][:4] == [1e-7, 1e-7, 1e-7, 5e-8]
    result = train_fold(with_settings(job, learning_rate=1e-30, patience=2), CPU)
    assert (result.best_epoch, len(result.history)) == (0, 3)


def test_a_sampled_token_is_refined_as_it_is_in_the_whole_bag(job):
    keys = [f"image{number}" for number in range(12)]
    job.cache.prepare(keys, 3)
    whole = job.cache.blocks(keys, 3)
    part = sample(whole, 0.25, np.random.default_rng(0))
    raa = MILNetwork(TrainingSettings(gate_start=0.5), width=8, classes=2).raa
    refined = [raa(bag.tokens.float(), bag.distances, bag.index).flatten(0, 1) for bag in (part, whole)]
    rows = torch.cdist(part.tokens[0, :27].float(), whole.tokens.flatten(0, 1).float()).argmin(1)
    assert len(refined[0]) == len(rows.unique()) == 27
    torch.testing.assert_close(refined[0], refined[1][rows])


def test_tokens_are_standardised_by_the_training_patients_alone(job):
    scaling = Trainer(with_settings(job, standardise=True), CPU).network.standardiser
    tokens = job.cache.tokens([bag.keys[0] for bag in job.bags if bag.fold != 0]).flatten(0, 1).float()
    torch.testing.assert_close(scaling(tokens).mean(0), torch.zeros(8), atol=1e-5, rtol=0)
    torch.testing.assert_close(scaling(tokens).std(0, correction=0), torch.ones(8), atol=1e-3, rtol=0)


def test_the_loss_rule_keeps_the_epoch_of_lowest_loss(job):
    result = train_fold(with_settings(job, epoch_rule="loss"), CPU)
    assert result.best_epoch == np.argmin([epoch.val_loss for epoch in result.history])


def test_the_numba_step_follows_torch_under_a_loss_that_has_no_kernel(job):
    job = replace(job, outcome=Continuous("marker"))

    def gradient(compiled):
        torch.manual_seed(0)
        trainer = Trainer(with_settings(job, dropout=0), CPU, compiled)
        trainer.optimiser.param_groups[0].update(eps=1e4, lr=1e4, weight_decay=0)  # A step is then the gradient.
        weight = trainer.network.classifier[0].weight.detach()
        before = weight.clone()
        trainer.step(job.bags[3])
        return before - weight

    assert gradient(False).abs().max() > 1e-2
    torch.testing.assert_close(gradient(True), gradient(False), atol=1e-4, rtol=1e-3)


def test_a_tie_goes_to_the_lower_loss():
    assert best_epoch([0.5, 0.8, 0.8, 0.7], [0.9, 0.6, 0.5, 0.1]) == 2


def test_overflow_is_reported_as_divergence(job):
    assert isinstance(train_fold(with_settings(job, learning_rate=1e30), CPU), Diverged)


def test_damaged_distances_are_rebuilt_and_damaged_tokens_refused(job):
    expected = train_fold(job, CPU).weights
    distances = Path(job.cache.path("image1", 3))
    distances.write_bytes(bytes(len(distances.read_bytes())))
    assert train_fold(job, CPU).weights == expected
    Path(job.cache.path("image1")).write_bytes(b"short")
    with pytest.raises(MachineError, match="image1"):
        train_fold(job, CPU)
