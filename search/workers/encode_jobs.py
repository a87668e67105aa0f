"""Pieces of sources as jobs for a cluster's workers, which read the files from the same paths as the driver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from raamil.devices import choose_device
from raamil.features.cache_filling import require_unchanged
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import AnyEncoder, Keep, Tokeniser, on_this_machine, repeatable_inference
from raamil.features.view import View
from raamil.nn.bag import Bag
from raamil.parallel import Progress
from raamil.sources.source import Piece
from search.own_process import reuse_freed_memory
from search.workers.fold_queue import FoldQueue, Lost

TILES_A_JOB = 128
FEWEST_JOBS = 16

_encoders: dict[str, AnyEncoder] = {}
"""A worker's, by fingerprint."""


@dataclass(frozen=True)
class EncodeJob:
    encoder: AnyEncoder | None
    """A worker is sent it once, and then goes by the fingerprint."""
    fingerprint: str
    view: View
    work: Sequence[Piece]
    riders: Sequence[Callable[[Tokeniser], Tokeniser]] = ()

    @property
    def name(self) -> str:
        return f"A part of {self.work[0].source.path.name}"


def on_cluster(
    queue: FoldQueue, tokeniser: Tokeniser, pieces: Sequence[Piece], keep: Keep, progress: Progress | None
) -> None:
    """With its queue, an ``Encoding``. A lost worker costs only the job that it had in hand."""
    encoder = tokeniser.encoder
    if isinstance(encoder, ForeignEncoder):  # Features are only read.
        on_this_machine(tokeniser, pieces, keep, progress)
        return
    waiting = set(range(len(pieces)))

    def on_done(indices: range, by_piece: Sequence[list[Bag]]) -> None:
        for index, bags in zip(indices, by_piece, strict=True):
            keep(index, bags)
            waiting.discard(index)
        if progress:
            progress(len(pieces) - len(waiting), len(pieces))

    for indices in _batches(pieces):
        sent = [_portable(pieces[index]) for index in indices]
        job = EncodeJob(encoder, encoder.fingerprint, tokeniser.view, sent, tokeniser.riders)
        queue.add(job, partial(on_done, indices))
    while waiting:
        queue.advance()


def _batches(pieces: Sequence[Piece]) -> Iterator[range]:
    enough = min(TILES_A_JOB, sum(piece.tiles for piece in pieces) / FEWEST_JOBS)
    start = tiles = 0
    for index, piece in enumerate(pieces):
        tiles += piece.tiles
        if tiles >= enough or index == len(pieces) - 1:
            yield range(start, index + 1)
            start = index + 1
            tiles = 0


def _portable(piece: Piece) -> Piece:
    return replace(piece, source=replace(piece.source, path=piece.source.path.absolute()))


def take_encoder(encoder: AnyEncoder, fingerprint: str) -> None:
    reuse_freed_memory()
    _encoders.clear()
    _encoders[fingerprint] = encoder


def unseen_files(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not Path(path).is_file()]


def run_encode_job(job: EncodeJob, device: str) -> list[list[Bag]] | Lost:
    """What a worker does with one."""
    try:
        tokeniser = Tokeniser(_encoders[job.fingerprint].to(choose_device(device)), job.view, job.riders)
        for piece in job.work:  # The file at that path may be another on this machine.
            require_unchanged(piece.source, job.view.slide_mpp)
        with repeatable_inference():
            return list(map(tokeniser.encode, job.work))
    except Exception as error:
        return Lost(f"{type(error).__name__}: {error}")
