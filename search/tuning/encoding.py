"""Filling the token cache, with progress."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import torch

from raamil.cohort.patients import Patient
from raamil.devices import choose_device, release_memory
from raamil.features.cache_filling import Backlog
from raamil.features.tokeniser import Encoding, Tokeniser, on_this_machine
from raamil.features.view import describe_view
from raamil.members.member import Member
from search import console
from search.study.options import Machine
from search.workers.encode_jobs import on_cluster
from search.workers.fold_queue import FoldQueue


def tokenisers_for(tokeniser: Tokeniser, members: Iterable[type[Member]]) -> list[Tokeniser]:
    """The study's own, and those of the members whose tokens it does not give."""
    wanted = (member.tokeniser_for(tokeniser) for member in members)
    return [tokeniser, *(each for each in wanted if not tokeniser.covers(each))]


def backlog_of(tokeniser: Tokeniser, patients: Sequence[Patient]) -> Backlog:
    with console.progress("Preparing images") as progress:
        return Backlog(tokeniser, patients, progress)


@contextmanager
def encoding_on(cluster: str | None, device: str, timeout: float | None = None) -> Iterator[Encoding]:
    """A cluster's workers, or with none this machine."""
    if cluster is None:
        yield on_this_machine
        return
    from search.workers.cluster import DaskCluster

    with closing(DaskCluster(cluster, device, timeout)) as executor:
        yield partial(on_cluster, FoldQueue(executor))


def encode_all(
    tokeniser: Tokeniser,
    members: Iterable[type[Member]],
    patients: Sequence[Patient],
    machine: Machine,
    kernel_sizes: Iterable[int] = (),
) -> None:
    """All the tokens that a model with these members takes."""
    for each in tokenisers_for(tokeniser, members):
        if each is not tokeniser:
            console.say(f"One of the models needs a second encoding: {describe_view(each.view.changes())}.")
        encode(each, backlog_of(each, patients), machine, kernel_sizes if each is tokeniser else ())


def encode(tokeniser: Tokeniser, backlog: Backlog, machine: Machine, kernel_sizes: Iterable[int] = ()) -> None:
    needed = backlog.require_room(kernel_sizes)
    if backlog.tiles:
        console.say(f"Up to {backlog.tiles:,} images or tiles to encode, for up to {console.size(needed)} of cache.")
    cluster = machine.encoding_cluster if backlog.tiles else None
    device = choose_device(machine.own_device)
    tokeniser.encoder.to(device)
    with (
        encoding_on(cluster, machine.device, machine.timeout) as encoding,
        console.progress("Encoding images") as progress,
    ):
        backlog.encode(progress, encoding)
    console.say(f"Encoded {backlog.missing} images; {backlog.cached} were in the cache.")
    tokeniser.encoder.to(torch.device("cpu"))
    release_memory(device)
