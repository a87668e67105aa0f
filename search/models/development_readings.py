"""What a model's rules for deciding are fitted on: its development patients, read as new patients will be."""

import numpy as np
import torch

from raamil.devices import choose_device, release_memory
from raamil.ensemble import Ensemble
from raamil.errors import BagTooLarge, listed
from raamil.members.case import Case, mean_token, token_count
from raamil.stats.decisions import Readings
from search import console
from search.models.summarising import Winner
from search.study.options import Machine
from search.tuning.encoding import encoding_on
from search.tuning.jobs import Jobs


def development_readings(winner: Winner, jobs: Jobs, machine: Machine) -> Readings:
    if jobs.tokeniser.view.max_tiles:
        return _read_whole(winner, jobs, machine)
    mean_tokens = np.array([case.derived(mean_token) for case in jobs.cases])
    token_counts = np.array([case.derived(token_count) for case in jobs.cases])
    return Readings(winner.out_of_fold, mean_tokens, token_counts, jobs.folds)


def _read_whole(winner: Winner, jobs: Jobs, machine: Machine) -> Readings:
    """A patient's highest score rises with their tiles, so a threshold that suits samples would refer too many.

    The whole bags are not cached: bounding the cache is one reason to sample.
    """
    console.say("New patients are read whole, so the development patients are now read whole to fit the decisions.")
    device = choose_device(machine.own_device)
    jobs.tokeniser.encoder.to(device)
    model = Ensemble(jobs.tokeniser, winner.trial.settings, jobs.plan.outcome, winner.checkpoints, blend=winner.blend)
    rows, too_large = [], []
    with (
        encoding_on(machine.encoding_cluster, machine.device) as encoding,
        console.progress("Reading patients whole") as progress,
    ):
        for patient, sample, fold in zip(jobs.plan.development, jobs.cases, jobs.folds.tolist(), strict=True):
            whole = Case.of_sources(model.tokeniser, sample.sources, sample.clinical, encoding)
            try:
                rows.append(_row(model, whole, fold))
            except BagTooLarge:  # A new patient of that size can only be sampled too.
                rows.append(_row(model, sample, fold))
                too_large.append(patient.id)
            progress(len(rows), len(jobs.cases))
    jobs.tokeniser.encoder.to(torch.device("cpu"))
    release_memory(device)
    if too_large:
        console.warn(f"These patients are too large to be read whole, so their samples count: {listed(too_large)}.")
    out_of_fold, mean_tokens, token_counts = map(np.array, zip(*rows, strict=True))
    return Readings(out_of_fold, mean_tokens, token_counts, jobs.folds)


def _row(model: Ensemble, case: Case, fold: int) -> tuple[np.ndarray, np.ndarray, int]:
    return model.judge(case, fold).output, case.derived(mean_token), case.derived(token_count)
