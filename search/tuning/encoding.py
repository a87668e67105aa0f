"""Filling the token cache, with progress."""

from collections.abc import Iterable, Sequence

import torch

from raamil.cohort.patients import Patient
from raamil.devices import choose_device
from raamil.features.cache_filling import Backlog
from raamil.features.tokeniser import Tokeniser
from raamil.members.member import Member
from search import console


def tokenisers_for(tokeniser: Tokeniser, members: Iterable[type[Member]]) -> list[Tokeniser]:
    """The study's own, and those of the members whose tokens it does not give."""
    own = (member.own_tokeniser(tokeniser) for member in members)
    return [tokeniser, *(each for each in own if not tokeniser.covers(each))]


def backlog_of(tokeniser: Tokeniser, patients: Sequence[Patient]) -> Backlog:
    with console.progress("Preparing images") as progress:
        return Backlog(tokeniser, patients, progress)


def encode(tokeniser: Tokeniser, backlog: Backlog, device: str, kernel_sizes: Iterable[int] = ()) -> None:
    needed = backlog.require_room(kernel_sizes)
    if backlog.tiles:
        console.say(f"Up to {backlog.tiles:,} images or tiles to encode, for up to {console.size(needed)} of cache.")
    tokeniser.encoder.to(choose_device(device))
    with console.progress("Encoding images") as progress:
        backlog.encode(progress)
    console.say(f"Encoded {backlog.missing} images; {backlog.cached} were in the cache.")
    tokeniser.encoder.to(torch.device("cpu"))
