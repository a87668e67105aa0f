"""About how long a study takes on this machine's processor: its arithmetic, at a speed that is measured now.

The constants are rough, and come from the studies of docs/benchmarks.md.
"""

import time
import timeit
from collections.abc import Callable, Sequence

import torch

from raamil.cohort.patients import FOLDS
from raamil.features.cache_filling import Backlog
from raamil.features.encoder import Encoder
from raamil.features.tokeniser import AnyEncoder, repeatable_inference
from raamil.members import members
from raamil.members.member import Setup
from raamil.members.networks import NetworkMember
from raamil.nn.products import linear
from raamil.nn.settings import TrainingSettings
from raamil.parallel import usable_cores
from search import console
from search.study.options import Machine
from search.study.space import corners, may_use_raa
from search.study.stored import StoredStudy
from search.tuning.driver import PruningRule

HOURS = 5400
_STEP, _PATIENT, _STUDY = 2e7, 3e9, 2e12
"""What a training step, a patient and a study cost whatever their size, as the operations that take as long."""
_EPOCHS_A_PATIENCE = 2.5
_UNPRUNED = 0.5


def encoding_seconds(encoder: AnyEncoder, tiles: float) -> float:
    if not (tiles and isinstance(encoder, Encoder)):
        return 0.0
    blank = torch.zeros(1, 3, *encoder.spec.size)
    return 1.15 * tiles * _seconds(lambda: encoder.grids(blank, [None])) / usable_cores()


def announce(study: StoredStudy, backlogs: Sequence[Backlog], machine: Machine, cache_bytes: int, studies: int) -> None:
    """``backlogs`` are the development patients'. A GPU's or a cluster's speed is not known here."""
    what = "This study" if studies == 1 else f"The work on {studies} outer folds"
    room = f"needs up to {console.size(cache_bytes)} more of cache" if cache_bytes else "needs no more cache"
    if not machine.is_this_processor:
        console.say(f"{what} {room}.")
        return
    plan = study.plan
    tested = sum(backlog.all_tiles for backlog in backlogs) * len(plan.holdout) / len(plan.development)
    encoding = encoding_seconds(backlogs[0].tokeniser.encoder, sum(backlog.tiles for backlog in backlogs) + tested)
    trials = study.request.trials - study.trials_started
    workers = min(machine.workers or usable_cores(), usable_cores())
    training = studies * _training_seconds(study, backlogs[0], trials, workers)
    console.say(f"{what} will take about {console.duration(encoding + training)} on this machine, and {room}.")
    if encoding + training > HOURS:
        shorter = (
            "--max-tiles N bounds each patient's tiles" if encoding > training or trials < 10 else "give fewer --trials"
        )
        console.say(f"To shorten it: {shorter}, or use a GPU or --cluster.")


def _training_seconds(study: StoredStudy, backlog: Backlog, trials: int, workers: int) -> float:
    plan = study.plan
    tokeniser = backlog.tokeniser
    width = tokeniser.shape[1]
    values = backlog.all_tiles * tokeniser.cut.tokens_a_tile * width
    steps = len(plan.development)

    def of_network(settings: TrainingSettings, uses_raa: bool) -> float:
        """Three matrix products for each token, and as much again for region-affinity attention."""
        products = 12 * settings.attention_width * values * settings.token_share * (1.9 if uses_raa else 1.1)
        return (
            (FOLDS - 1) * min(settings.max_epochs, _EPOCHS_A_PATIENCE * settings.patience) * (products + steps * _STEP)
        )

    settings = corners(plan.space)[1]
    first = min(trials, PruningRule.min_complete)
    whole_trials = trials if plan.options.no_prune else first + _UNPRUNED * (trials - first)
    shared = (whole_trials + 0.5) * of_network(settings, may_use_raa(plan.space))
    alone = _STUDY + steps * _PATIENT
    for member in (members()[name] for name in plan.members if not study.trials_started):
        if issubclass(member, NetworkMember):
            recipe = member.recipe(Setup(settings, tokeniser, plan.outcome))
            shared += of_network(recipe, recipe.uses_raa)
        elif member.has_evidence:  # It whitens every token, for each class and fold.
            shared += 7 * FOLDS * plan.outcome.width * values * width
    tokens = torch.ones(1024, 384)
    seconds_an_operation = _seconds(lambda: [linear(tokens, tokens) for _ in range(4)]) / (8 * 1024 * tokens.numel())
    return (shared / workers + alone) * seconds_an_operation


def _seconds(work: Callable[[], object]) -> float:
    """In the processor's own time, since one interruption would multiply so short a measurement."""
    with repeatable_inference():
        return min(timeit.repeat(work, timer=time.thread_time, repeat=2, number=1))
