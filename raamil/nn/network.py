"""The trained part of RAA-MIL, in plain torch (sections 2.2.2 and 2.2.3 of the paper).

Tokens come as (blocks, tokens, D), where the blocks share one ``index`` of neighbours. Whole images are a block each,
and any other bag is one block. In a sample of a bag, the tokens past the index's length are only neighbours of the
others. The ``distances`` to the neighbours are those of the encoder's own tokens, so that all folds can share them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raamil.nn.settings import TrainingSettings


class Standardiser(nn.Module):
    """z = (z - centre) * scale, feature by feature. The trainer sets both, from its training patients."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return (tokens - self.centre) * self.scale


class RegionAffinityAttention(nn.Module):
    """Refines each token through its k x k neighbourhood, within one source.

    alpha_ij = softmax over j in N(i) of f(d_ij)
    z_i_out  = z_i + gate * (LN(sum_j alpha_ij z_j) - z_i)
    """

    def __init__(self, *, width: int, kernel_size: int, affinity_width: int, gate: float = 0) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.affinity_in = nn.Linear(1, affinity_width)
        self.affinity_out = nn.Linear(affinity_width, 1, bias=False)  # The softmax would cancel a bias.
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Parameter(torch.tensor(float(gate)))

    def forward(self, tokens: Tensor, distances: Tensor, index: Tensor) -> Tensor:
        """(blocks, tokens, D) -> (blocks, len(index), D)."""
        affinity = self.affinity_out(self.affinity_in(distances.unsqueeze(-1)).relu()).squeeze(-1)
        alpha = affinity.masked_fill(index < 0, -torch.inf).softmax(-1)

        blocks, count, _ = tokens.shape
        first = torch.arange(0, blocks * count, count, device=tokens.device)[:, None, None]
        rows = (first + index.clamp_min(0)).flatten(0, 1)  # A missing neighbour has no weight, so any row will do.
        mixed = functional.embedding_bag(rows, tokens.flatten(0, 1), per_sample_weights=alpha.flatten(0, 1), mode="sum")
        centres = tokens[:, : len(index)]
        return centres + self.gate * (self.norm(mixed.view_as(centres)) - centres)


class GatedAttention(nn.Module):
    """The attention logit of each token: u = W_c^T (tanh(W_a x) * sigmoid(W_b x))."""

    def __init__(self, *, width: int, attention_width: int) -> None:
        super().__init__()
        self.w_ab = nn.Linear(width, 2 * attention_width, bias=False)  # W_a above W_b: one product.
        self.w_c = nn.Linear(attention_width, 1, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """(tokens, D) -> (tokens,)."""
        a, b = self.w_ab(tokens).chunk(2, dim=-1)
        return self.w_c(a.tanh() * b.sigmoid()).squeeze(-1)


class MILNetwork(nn.Module):
    """One bag of frozen tokens to class logits. ``settings.model = "vanilla"`` leaves RAA out."""

    def __init__(self, settings: TrainingSettings, *, width: int, classes: int) -> None:
        super().__init__()
        self.standardiser = Standardiser(width) if settings.standardise else None
        self.attention = GatedAttention(width=width, attention_width=settings.attention_width)
        self.classifier = nn.Sequential(
            nn.Linear(width, settings.classifier_width),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.classifier_width, classes),
        )
        # Built last, so that from one seed both models start with the same shared weights.
        self.raa: RegionAffinityAttention | None = None
        if settings.uses_raa:
            self.raa = RegionAffinityAttention(
                width=width,
                kernel_size=settings.kernel_size,
                affinity_width=settings.affinity_width,
                gate=settings.gate_start,
            )

    def pool(
        self, tokens: Tensor, distances: Tensor | None = None, index: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(blocks, tokens, D) -> the bag embedding m = sum_i softmax(u)_i x_i, and the logits u."""
        z = tokens if self.standardiser is None else self.standardiser(tokens)
        if self.raa is not None:
            z = self.raa(z, distances, index)
        refined = z.flatten(0, 1)
        logits = self.attention(refined)
        return logits.softmax(0) @ refined, logits

    def forward(self, tokens: Tensor, distances: Tensor | None = None, index: Tensor | None = None) -> Tensor:
        """(blocks, tokens, D) -> (classes,)."""
        return self.classifier(self.pool(tokens, distances, index)[0])
