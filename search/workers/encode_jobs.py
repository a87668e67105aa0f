"""Pieces of sources as jobs for a cluster's workers, which read the files from the same paths as the driver."""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from raamil.devices import choose_device
from raamil.features.cache_filling import require_unchanged
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import AnyEncoder, Tokeniser, Work, on_this_machine, repeatable_inference
from raamil.features.view import View
from raamil.nn.bag import Bag
from raamil.parallel import Progress
from raamil.sources.source import Source
from raamil.sources.tiles import Piece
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
    work: Sequence[Work]

    @property
    def name(self) -> str:
        return f"A part of {self.work[0].source.path.name}"


@dataclass(frozen=True)
class OnCluster:
    """An ``Encoding``. A lost worker costs only the job that it had in hand."""

    queue: FoldQueue

    def __call__(
        self, tokeniser: Tokeniser, work: Sequence[Work], keep: Callable[[int, Bag], None], progress: Progress | None
    ) -> None:
        if isinstance(tokeniser.encoder, ForeignEncoder):  # Features are only read.
            return on_this_machine(tokeniser, work, keep, progress)
        total = sum(each.tiles for each in work)
        done: list[int] = []

        def on_done(indices: range, bags: Sequence[Bag]) -> None:
            for index, bag in zip(indices, bags, strict=True):
                keep(index, bag)
                done.append(work[index].tiles)
            if progress:
                progress(sum(done), total)

        for indices in _batches(work, min(TILES_A_JOB, math.ceil(total / FEWEST_JOBS))):
            sent = [_portable(work[index]) for index in indices]
            job = EncodeJob(tokeniser.encoder, tokeniser.encoder.fingerprint, tokeniser.view, sent)
            self.queue.add(job, partial(on_done, indices))
        while len(done) < len(work):
            self.queue.advance()
        return None


def _batches(work: Sequence[Work], enough: int) -> Iterator[range]:
    start = tiles = 0
    for index, each in enumerate(work):
        tiles += each.tiles
        if tiles >= enough or index == len(work) - 1:
            yield range(start, index + 1)
            start = index + 1
            tiles = 0


def _portable(work: Work) -> Work:
    return replace(work, source=replace(work.source, path=work.source.path.absolute()), piece=None)


def take_encoder(encoder: AnyEncoder, fingerprint: str) -> None:
    reuse_freed_memory()
    _encoders.clear()
    _pieces.cache_clear()
    _encoders[fingerprint] = encoder


def unseen_files(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not Path(path).is_file()]


def run_encode_job(job: EncodeJob, device: str) -> list[Bag] | Lost:
    """What a worker does with one."""
    try:
        tokeniser = Tokeniser(_encoders[job.fingerprint].to(choose_device(device)), job.view)
        with repeatable_inference():
            pieces = (
                _pieces(job.fingerprint, pickle.dumps(job.view), each.source, each.quota)[each.number]
                for each in job.work
            )
            return list(map(tokeniser.encode, pieces))
    except Exception as error:
        return Lost(f"{type(error).__name__}: {error}")


@lru_cache(maxsize=4)
def _pieces(fingerprint: str, pickled_view: bytes, source: Source, quota: int | None) -> list[Piece]:
    """Kept, since a slide's tissue takes seconds to find, and its next part will probably come here too."""
    view = pickle.loads(pickled_view)
    require_unchanged(source, view.slide_mpp)  # The file at that path may be another on this machine.
    return Tokeniser(_encoders[fingerprint], view).pieces(source, quota)
