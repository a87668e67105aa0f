import pytest
import torch

from raamil import parallel
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.sources.kinds import source_at
from tests.cohorts import picture, save


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_control_groups_limit_bounds_the_memory_even_from_further_up(tmp_path, monkeypatch, line, file):
    (tmp_path / "groups").write_text(f"3:cpu:/other\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456789\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(parallel, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(parallel, "_GROUP_FOLDER", tmp_path)
    assert parallel.usable_memory() == 123456789


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GiB, other allocations: 0.1 GiB)"),
        RuntimeError("Invalid buffer size: 12.00 GiB"),
    ],
)
def test_a_batch_that_does_not_fit_is_halved_and_stays_so(tiny, tmp_path, error):
    def at_most_three(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 3:
            raise error

    sizes, tokeniser = [], Tokeniser(load_encoder(tiny), View(tile=32))
    sources = [source_at(save(picture(0, size=(128, 128)), tmp_path / "a.png"))]
    expected = tokeniser.bags(sources)[0].tokens
    tokeniser.encoder.model.patch_embed.register_forward_pre_hook(at_most_three)
    torch.testing.assert_close(tokeniser.bags(sources)[0].tokens, expected, atol=2e-3, rtol=0)
    assert sizes == [8, 4, 2, 2, 4, 2, 2, 2, 2, 2, 2]


def test_an_encoders_other_errors_do_not_pass_for_a_lack_of_memory(tiny, tmp_path):
    tokeniser = Tokeniser(load_encoder(tiny), View())
    tokeniser.encoder.model.patch_embed.register_forward_pre_hook(lambda _, inputs: inputs[0].view(7, 11))
    with pytest.raises(RuntimeError, match="shape"):
        tokeniser.bags([source_at(save(picture(0), tmp_path / "a.png"))])[0]
