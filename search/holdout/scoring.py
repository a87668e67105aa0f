"""Taking a look: scoring the hold-out, or an external cohort, through the registered model."""

from collections.abc import Sequence
from dataclasses import replace

from raamil.cohort.covariates import covariate_values, require_usable
from raamil.cohort.patients import Patient
from raamil.devices import choose_device
from raamil.ensemble import Ensemble
from raamil.errors import refuse_errors
from raamil.features.tokeniser import Encoding, on_this_machine
from raamil.features.view_fitting import unusable_files
from raamil.images.marks import Mark
from raamil.members.blend import Blend
from raamil.members.case import Case
from raamil.stats.pointing import aims_of
from search import console
from search.holdout.look_runs import Scored, find_look_run, headline, log_look
from search.holdout.record import Look, Record, claim_look
from search.models.cv_summary import IMAGES, Summary
from search.models.registry import model_uri, require_champion
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import baseline_model
from search.tuning.baselines import baselines_of


class Panel:
    """A model and its baselines, which score the same patients."""

    def __init__(self, study: StoredStudy, ensemble: Ensemble, summary: Summary) -> None:
        self._ensemble = ensemble
        self._summary = summary
        # A member of the model is its own baseline, and gives its opinion only once.
        self._baselines = {
            each.name: baseline_model(study, each, ensemble.tokeniser)
            for each in baselines_of(study.plan, summary.trial, ensemble.settings)
            if each.name in summary.baselines and each.name not in ensemble.blend.weights
        }

    def score(self, patient: Patient, case: Case, marks: Sequence[Mark]) -> Scored:
        prediction = self._ensemble.judge(case)
        outputs = {name: each.judge(case).output for name, each in self._baselines.items()}
        outputs |= {name: by_fold.mean(axis=0) for name, by_fold in prediction.members.items()}
        if images := self._summary.images_blend:
            outputs[IMAGES] = Blend(**images).mix(self._ensemble.outcome, prediction.members).mean(axis=0)
        baselines = {name: outputs[name] for name in self._summary.baselines}
        return Scored(patient, prediction, baselines, aims_of(prediction.evidence, marks))


def take_look(
    study: StoredStudy,
    level: str,
    patients: Sequence[Patient],
    *,
    again: bool,
    device: str,
    notes: dict[str, object],
    encoding: Encoding = on_this_machine,
) -> Look:
    """Score for these patients' interrupted look, or else for a new one. The caller gives it to ``finish_look``."""
    plan, tracker = study.plan, study.tracker
    patients = sorted(patients, key=lambda patient: patient.file_hashes)  # The order of the record's lists.
    hashes = [patient.hashes for patient in patients]
    look = Record.read(tracker).unfinished(plan, level, hashes)
    champion = require_champion(study, look.version if look else None)
    version, trial = champion.version, champion.summary.trial

    # All that can fail without scoring comes before the claim, so that it does not spend a look.
    with tracker.downloaded(model_uri(plan.name, version)) as folder:
        ensemble = Ensemble.load(folder, choose_device(device))
    tokeniser = ensemble.tokeniser
    refuse_errors(unusable_files(tokeniser, patients))
    panel = Panel(study, ensemble, champion.summary)
    covariates = covariate_values(patients, ensemble.covariates)
    require_usable(ensemble.covariates, covariates, [one.covariates for one in plan.development])
    marks = {one.id: one.marks for one in plan.holdout} if level == "holdout" else {}
    look = look or claim_look(tracker, plan, level, patients, version=version, trial=trial, again=again)

    run = find_look_run(study, look)
    if run is None or run.info.status != "FINISHED":
        console.say(f"Look {look.number}: scoring {len(patients)} patients with version {version}.")
        scored = []
        with console.progress("Scoring patients") as progress:
            for patient in patients:
                clinical = ensemble.covariates.read(covariates[patient.id])
                case = Case.of_sources(tokeniser, patient.sources, clinical, encoding)
                scored.append(panel.score(patient, case, marks.get(patient.id, ())))
                progress(len(scored), len(patients))
        shift = ensemble.shift([one.prediction for one in scored])
        run = log_look(study, look, ensemble, champion.rules, scored, notes | {"shift": shift})
    return replace(look, figures=headline(plan.outcome, run))
