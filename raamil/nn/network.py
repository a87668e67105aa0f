"""The trained part of RAA-MIL, in plain torch (sections 2.2.2 and 2.2.3 of the paper)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raamil.nn.neighbours import Grid, neighbour_distances, neighbourhood
from raamil.nn.settings import TrainingSettings


class RegionAffinityAttention(nn.Module):
    """Refines each token through its k x k neighbourhood, within one image.

    alpha_ij = softmax over j in N(i) of f(d_ij)
    z_i_out  = z_i + gate * (LN(sum_j alpha_ij z_j) - z_i)
    """

    index: Tensor
    off_grid: Tensor

    def __init__(self, *, width: int, grid: Grid, kernel_size: int, affinity_width: int) -> None:
        super().__init__()
        self.grid, self.kernel_size = grid, kernel_size
        self.affinity_in = nn.Linear(1, affinity_width)
        self.affinity_out = nn.Linear(affinity_width, 1, bias=False)  # The softmax would cancel a bias.
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Parameter(torch.zeros(()))
        index, on_grid = neighbourhood(grid, kernel_size)
        self.register_buffer("index", index, persistent=False)
        self.register_buffer("off_grid", ~on_grid, persistent=False)

    def forward(self, tokens: Tensor, distances: Tensor | None = None) -> Tensor:
        """(images, tokens, D) -> the same shape. Frozen tokens' ``distances`` can be computed once."""
        if distances is None:
            distances = neighbour_distances(tokens, self.grid, self.kernel_size)
        affinity = self.affinity_out(self.affinity_in(distances.unsqueeze(-1)).relu()).squeeze(-1)
        alpha = affinity.masked_fill(self.off_grid, -torch.inf).softmax(-1)
        images, count, _ = tokens.shape
        first = torch.arange(0, images * count, count, device=tokens.device)[:, None, None]
        mixed = functional.embedding_bag(
            (self.index + first).flatten(0, 1), tokens.flatten(0, 1), per_sample_weights=alpha.flatten(0, 1), mode="sum"
        )
        return tokens + self.gate * (self.norm(mixed.view_as(tokens)) - tokens)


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

    def __init__(self, settings: TrainingSettings, *, width: int, grid: Grid, classes: int) -> None:
        super().__init__()
        self.attention = GatedAttention(width=width, attention_width=settings.attention_width)
        self.classifier = nn.Sequential(
            nn.Linear(width, settings.classifier_width),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.classifier_width, classes),
        )
        # Built last, so that from one seed both models start with the same shared weights.
        self.raa: RegionAffinityAttention | None = None
        if settings.model == "raa":
            self.raa = RegionAffinityAttention(
                width=width, grid=grid, kernel_size=settings.kernel_size, affinity_width=settings.affinity_width
            )

    def pool(self, tokens: Tensor, distances: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(images, tokens, D) -> the bag embedding m = sum_i softmax(u)_i x_i, and the logits u."""
        refined = (tokens if self.raa is None else self.raa(tokens, distances)).flatten(0, 1)
        logits = self.attention(refined)
        return logits.softmax(0) @ refined, logits

    def forward(self, tokens: Tensor, distances: Tensor | None = None) -> Tensor:
        """(images, tokens, D) -> (classes,)."""
        return self.classifier(self.pool(tokens, distances)[0])
