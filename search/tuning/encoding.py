"""Filling the token cache, with progress."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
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


def backlogs_of(tokeniser: Tokeniser, members: Sequence[type[Member]], patients: Sequence[Patient]) -> list[Backlog]:
    """The study's own, with all that its members take of the same tiles; and one for each other way of cutting."""
    main = replace(tokeniser, riders=[member.tokeniser_for for member in members])
    wanted = (member.tokeniser_for(tokeniser) for member in members)
    others = [each for each in wanted if not any(encoded.covers(each) for encoded in main.in_one_pass)]
    with console.progress("Preparing images") as progress:
        return [Backlog(each, patients, progress) for each in (main, *others)]


@contextmanager
def encoding_on(cluster: str | None, device: str, timeout: float | None = None) -> Iterator[Encoding]:
    """A cluster's workers, or with none this machine."""
    if cluster is None:
        yield on_this_machine
        return
    from search.workers.cluster import DaskCluster

    with closing(DaskCluster(cluster, device, timeout)) as executor:
        yield partial(on_cluster, FoldQueue(executor))


def encode(backlogs: Sequence[Backlog], machine: Machine, kernel_sizes: Iterable[int] = ()) -> None:
    """Only the first is trained on with these ``kernel_sizes``."""
    _encode(backlogs[0], machine, kernel_sizes)
    for backlog in (backlog for backlog in backlogs[1:] if backlog.missing):
        console.say(f"One of the models needs a second encoding: {describe_view(backlog.tokeniser.view.changes())}.")
        _encode(backlog, machine, ())


def _encode(backlog: Backlog, machine: Machine, kernel_sizes: Iterable[int]) -> None:
    tokeniser = backlog.tokeniser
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
