"""The members that workers train by gradient steps: the searched network, a user's own, and the paper's recipe."""

from dataclasses import replace
from typing import ClassVar, Self, cast

import torch
from torch import Tensor

from raamil.errors import BagTooLarge
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.members import OWN_MODEL
from raamil.members.case import Case
from raamil.members.member import Member, Opinion, Setup, State, Words
from raamil.nn.bag import Bag
from raamil.nn.neighbours import neighbour_distances, neighbour_index
from raamil.nn.network import MILNetwork
from raamil.nn.own_model import OwnNetwork
from raamil.nn.settings import TrainingSettings, model_for
from raamil.outcomes.outcome import Outcome

CHUNK_SOURCES, CHUNK_TOKENS = 8, 8192
"""Sources pass through softmax attention together until there are this many, or they have this many tokens."""
MOST_VALUES = 100_000_000
"""Tokens times width, of a bag that has to pass through a network whole."""

Network = MILNetwork | OwnNetwork
Neighbours = tuple[Tensor, Tensor] | tuple[None, None]
"""The distances and the index, for a network that has RAA."""


class NetworkMember(Member):
    """It trains in torch, and sees a bag whole, unless it says that it pools by softmax attention as the paper does."""

    is_network = has_evidence = True
    softmax_pooling: ClassVar[bool] = False
    """Only then may the Numba step train it, and a large bag be taken in parts."""
    takes_places: ClassVar[bool] = False
    """Whether its network is handed the tokens' places, and not their neighbours."""

    def __init__(self, network: Network, settings: TrainingSettings, outcome: Outcome) -> None:
        self.network = network
        self.settings = settings
        self.outcome = outcome

    @classmethod
    def recipe(cls, setup: Setup) -> TrainingSettings:
        """Its own settings, given the study's. Only the searched member's may differ from trial to trial."""
        return setup.settings

    @classmethod
    def untrained(cls, settings: TrainingSettings, width: int, classes: int) -> Network:
        return MILNetwork(settings, width=width, classes=classes)

    @classmethod
    def restored(cls, state: State, setup: Setup) -> Self:
        settings = cls.recipe(setup)
        tokeniser = cls.tokeniser_for(setup.tokeniser)
        network = cls.untrained(settings, tokeniser.shape[1], setup.outcome.width)
        network.load_state_dict(state)
        return cls(network.eval().to(tokeniser.encoder.device), settings, setup.outcome)

    @classmethod
    def require_room(cls, tokens: Tensor) -> None:
        if not cls.softmax_pooling and tokens.numel() > MOST_VALUES:
            raise BagTooLarge(
                f"A bag has {tokens.numel():,} values, and this model takes at most {MOST_VALUES:,} at "
                "once. Bound it with --max-tiles."
            )

    @torch.no_grad()
    def opinion(self, case: Case) -> Opinion:
        bag = _bag(case, type(self), self.settings.layer)
        self.require_room(bag.tokens)
        logits, evidence = self.logits_and_evidence(case, bag, case.tokeniser.encoder.device)
        return Opinion(self.outcome.outputs(logits.cpu().double().numpy()), evidence.cpu().numpy())

    def logits_and_evidence(self, case: Case, bag: Bag, device: torch.device) -> tuple[Tensor, Tensor]:
        """Pools chunk by chunk, and then weighs the chunks by their share of the attention: the same softmax."""
        network = cast(MILNetwork, self.network)
        chunks = _chunks(bag, type(self))
        neighbours: list[Neighbours] = [(None, None)] * len(chunks)
        if self.settings.uses_raa:
            neighbours = case.derived(_neighbours, type(self), self.settings.layer, self.settings.kernel_size)
        # Made beforehand: small results kept between the large temporaries would fragment the heap.
        embeddings = torch.empty(len(chunks), bag.tokens.shape[1], device=device)
        logits = torch.empty(len(bag.tokens), device=device)
        for number, chunk in enumerate(chunks):
            tokens = bag.tokens[None, chunk].to(device).float()
            embeddings[number], logits[chunk] = network.pool(tokens, *neighbours[number])
        shares = torch.stack([logits[chunk].logsumexp(0) for chunk in chunks]).softmax(0)
        return network.classifier(shares @ embeddings), logits.softmax(0)


def _bag(case: Case, member: type[NetworkMember], layer: int) -> Bag:
    tokeniser = member.tokeniser_for(case.tokeniser)
    return tokeniser.layer_of(case.bag(tokeniser), layer)


def _chunks(bag: Bag, member: type[NetworkMember]) -> list[slice]:
    return list(bag.chunks(CHUNK_SOURCES, CHUNK_TOKENS)) if member.softmax_pooling else [slice(0, len(bag.tokens))]


def _neighbours(case: Case, member: type[NetworkMember], layer: int, kernel_size: int) -> list[Neighbours]:
    bag, device = _bag(case, member, layer), case.tokeniser.encoder.device
    chunks = _chunks(bag, member)
    indices = [neighbour_index(bag.places[chunk], kernel_size).to(device) for chunk in chunks]
    tokens = (bag.tokens[None, chunk].to(device).float() for chunk in chunks)
    return [(neighbour_distances(part, index), index) for part, index in zip(tokens, indices, strict=True)]


class Attention(NetworkMember):
    name = "attention"
    softmax_pooling = True

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        about = "The network weighs each part of a patient's images by attention, and pools them."
        return Words("RAA-MIL", "RAA-MIL", about) if settings.uses_raa else Words("Vanilla MIL", "vanilla MIL", about)


class UsersModel(NetworkMember):
    """A user's own module, searched in the attention member's place."""

    name = OWN_MODEL
    takes_places = True

    @classmethod
    def untrained(cls, settings: TrainingSettings, width: int, classes: int) -> Network:
        return OwnNetwork(settings, width=width, classes=classes)

    def logits_and_evidence(self, case: Case, bag: Bag, device: torch.device) -> tuple[Tensor, Tensor]:
        return cast(OwnNetwork, self.network).with_evidence(bag.tokens[None].to(device).float(), bag.places.to(device))

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        assert settings.own_model is not None
        name = settings.own_model.name
        return Words(name, name, f"{name} is the authors' own network.")


class Paper(NetworkMember):
    """RAA-MIL as it was published, with no search."""

    name = "paper"
    softmax_pooling = True

    @classmethod
    def recipe(cls, setup: Setup) -> TrainingSettings:
        model = model_for(placed=setup.tokeniser.encoder.placed)
        return TrainingSettings(model=model, max_epochs=setup.settings.max_epochs, **setup.outcome.settings)

    @classmethod
    def tokeniser_for(cls, tokeniser: Tokeniser) -> Tokeniser:
        """The last layer of whole images. A slide cannot be shrunk whole, and keeps the study's tiles."""
        view = tokeniser.view
        whole = replace(view, layer=None, layers=None) if view.mpp else View(max_tiles=view.max_tiles)
        return Tokeniser(tokeniser.encoder, whole)

    @classmethod
    def shares_the_scale(cls, view: View) -> bool:
        return view.mpp is not None

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        about = (
            "The paper's recipe is RAA-MIL with its published settings and no search, and with this study's limit on "
            "epochs. Its region-affinity attention works wherever the tokens have coordinates."
        )
        return Words("The paper's recipe", "the paper's recipe", about)
