"""A methods text, in which every statement is read from the study."""

import re
from typing import Any

import raamil
from raamil.features.view import describe_view
from raamil.members import SEARCHED, member_for
from search.models.cv_summary import ONE_FOLDS_MODEL
from search.reporting.model_words import choices_made, member_words, network_words, series
from search.reporting.study_results import StudyResults
from search.study.space import Space, brief, searched

_REFERENCES = {
    "paper": "RAA-MIL: A Novel Framework for Classification of Oral Cytology. [Add its authors and year.]",
    "attention": "Ilse M, Tomczak JM, Welling M. Attention-based deep multiple instance learning. ICML 2018.",
    "adamw": "Loshchilov I, Hutter F. Decoupled weight decay regularization. ICLR 2019.",
    "focal": "Lin T-Y, Goyal P, Girshick R, He K, Dollár P. Focal loss for dense object detection. ICCV 2017.",
    "filter": "Zare A, Jiao C, Glenn T. Discriminative multiple instance hyperspectral target characterization. "
    "IEEE Trans Pattern Anal Mach Intell 2018;40:2342–2354.",
    "optuna": "Akiba T, Sano S, Yanase T, Ohta T, Koyama M. Optuna: a next-generation hyperparameter optimization "
    "framework. KDD 2019.",
    "bbc": "Tsamardinos I, Greasidou E, Borboudakis G. Bootstrapping the out-of-sample predictions for efficient and "
    "accurate cross-validation. Mach Learn 2018;107:1895–1922.",
    "wilson": "Wilson EB. Probable inference, the law of succession, and statistical inference. J Am Stat Assoc "
    "1927;22:209–212.",
}
_CITED_AT = {
    "region-affinity attention": "paper",
    "gated-attention multiple-instance pooling": "attention",
    "AdamW": "adamw",
    "focal loss": "focal",
    "matched filter": "filter",
    "Optuna": "optuna",
    "bootstrap bias-corrected cross-validation": "bbc",
    "Wilson's method": "wilson",
    "published settings": "paper",
}
"""A reference is cited where its method is first named."""
_SETTINGS = {
    "kernel_size": "neighbourhood size",
    "focal_gamma": "focal exponent",
    "model": "network",
    "layer": "encoder layer",
}


def methods_paragraphs(results: StudyResults) -> list[str]:
    parts = {
        "Patients": _cohort,
        "Image features": _tokens,
        "Model": _model,
        "Tuning": _search,
        "Decision rules": _decisions,
        "Evaluation": _evaluation,
    }
    paragraphs = [f"{title}. {' '.join(text)}" for title, part in parts.items() if (text := part(results))]
    cited: list[str] = []

    def cite(found: re.Match[str]) -> str:
        if (key := _CITED_AT[found[0]]) in cited:
            return found[0]
        cited.append(key)
        return f"{found[0]} (reference {len(cited)})"

    paragraphs = [re.sub("|".join(map(re.escape, _CITED_AT)), cite, paragraph) for paragraph in paragraphs]
    return [*paragraphs, "References", *(f"{number}. {_REFERENCES[key]}" for number, key in enumerate(cited, 1))]


def _cohort(results: StudyResults) -> list[str]:
    plan = results.study.plan
    patients = "synthetic patients" if plan.synthetic else "patients"
    labels = [patient.label for patient in plan.patients]
    classes = series([f"{labels.count(name)} {name}" for name in results.classes])
    if plan.holdout_where:  # Its values can be record numbers.
        columns = dict.fromkeys(term.partition("=")[0].strip() for term in plan.holdout_where if "=" in term)
        split = f"The investigators stated the split beforehand, by the patients' {series(list(columns))}"
    elif plan.split_by:
        split = f"The investigators stated the split beforehand, by {plan.split_by}"
    else:
        split = f"The software drew the split at random within each class (seed {plan.split_seed}), before any training"
    sentences = [
        f"The cohort had {len(labels)} {patients} with one diagnosis each: {classes}.",
        f"{split}: {len(plan.holdout)} patients were held out for testing, and the other {len(plan.development)}, the "
        "development patients, formed five cross-validation folds.",
        "All of a patient's files were on one side and in one fold.",
    ]
    if plan.folds_by:
        sentences.append(f"Patients with the same {plan.folds_by} were kept within one fold.")
    marked = [sum(not mark.normal for mark in patient.marks) for patient in plan.development]
    if any(marked):
        sentences.append(f"In {sum(map(bool, marked))} development patients, {sum(marked)} abnormal cells were marked.")
    if normal := sum(mark.normal for patient in plan.development for mark in patient.marks):
        sentences.append(f"In the development patients, {normal:,} cells were marked as normal.")
    if plan.covariates.columns:
        sentences.append(f"The clinical variables were {series(plan.covariates.names)}.")
    return sentences


def _tokens(results: StudyResults) -> list[str]:
    plan, reading = results.study.plan, results.study.request.reading
    view = f" The study used {describe_view(plan.view)}." if plan.view else ""
    if reading and reading.features:
        return [f"Each tile had one feature vector, or token, which was computed beforehand ({plan.encoder}).{view}"]
    unit = "tile" if "tile" in plan.view else "image, resized whole,"
    sentences = [
        f"A pretrained encoder, {plan.encoder}, turned each {unit} into a grid of feature vectors, or tokens. It was "
        f"not trained further.{view}"
    ]
    if plan.scout:
        scales = series([row.scale for row in plan.scout])
        sentences.append(f"The scale was chosen among {scales}, by the development patients' cross-validated log loss.")
    return sentences


def _model(results: StudyResults) -> list[str]:
    if results.winner is None:
        return []
    settings, summary = results.winner.settings, results.champion.summary
    sentences = [
        "A patient's tokens formed one bag, labelled with their diagnosis.",
        member_for(SEARCHED, settings).words(settings).about,
    ]
    if summary.weights:
        shares = series([f"{member_words(name).phrase} ({share:.0%})" for name, share in summary.weights.items()])
        sentences.append(
            f"That network, the attention member, was one of {len(summary.weights)} members whose scaled log-odds were "
            f"summed, with weights that were fitted to their out-of-fold predictions: {shares}."
        )
    else:
        sentences += [
            f"Its probabilities were averaged with those of {member_words(name).phrase}, at a weight of "
            f"{brief(settings.shares[name])}."
            for name in summary.partners
        ]
    return [*sentences, *(member_words(name).about for name in summary.partners)]


def _search(results: StudyResults) -> list[str]:
    plan, summary = results.study.plan, results.champion.summary
    space, values = searched(plan.space), results.winner.values if results.winner else {}
    pruned = sum(trial.state == "pruned" for trial in results.trials)
    trials = "one trial" if len(results.trials) == 1 else f"{len(results.trials)} trials"
    sentences = [f"Optuna ran {trials}, for the best mean {plan.maximises.name} over the five folds."]
    if space:
        sentences.append(f"It varied {series([f'the {_setting(name)} ({_span(space, name)})' for name in space])}.")
    if pruned:
        sentences.append(
            f"It stopped {pruned} of the trials early, as they were below the median of the complete ones."
        )
    if chosen := [f"{_setting(name)}, {_value(name, value)}" for name, value in values.items()]:
        sentences.append(f"The best trial's values were: {'; '.join(chosen)}.")
    unblended = [name for name in summary.baselines if name not in summary.partners]
    return [
        *sentences,
        "The final model averages the probabilities of the best trial's five fold models.",
        f"The cross-validated figures were corrected for the choice of {choices_made(results.study.plan)} by bootstrap "
        f"bias-corrected cross-validation, with 1,000 resamples. {ONE_FOLDS_MODEL}",
        f"The baselines were {series([results.words[name].phrase for name in summary.baselines])}, on the same folds.",
        *(results.words[name].about for name in unblended),
    ]


def _setting(name: str) -> str:
    return _SETTINGS.get(name, name.replace("_", " "))


def _value(name: str, value: Any) -> str:
    return network_words(value).phrase if name == "model" else brief(value)


def _span(space: Space, name: str) -> str:
    entry = space[name]
    if isinstance(entry, list):
        return " or ".join(_value(name, each) for each in entry)
    return f"from {entry['low']:g} to {entry['high']:g}{', on a log scale' if entry['log'] else ''}"


def _decisions(results: StudyResults) -> list[str]:
    rules, sentences = results.champion.rules, []
    if rules.calibration:
        sentences.append(
            "Probabilities were calibrated with a temperature and a bias for each class, which were fitted to the "
            "development patients' out-of-fold predictions."
        )
    if point := rules.operating_point:
        sentences.append(
            f"The threshold for referral, a risk of {point.threshold:.3g}, was fixed on the same predictions, of which "
            f"{point.positives} were of positive patients, for {point.target}."
        )
    if rules.read_whole:
        sentences.append("For this each patient was read whole, although the models were trained on samples of tiles.")
    if rules.chosen_afterwards:
        sentences.append("This version of the model was chosen after the hold-out had been opened.")
    return sentences


def _evaluation(results: StudyResults) -> list[str]:
    hashes = {key for enrolled in results.study.plan.holdout for key in enrolled.hashes}
    looks = sum(not hashes.isdisjoint(look.hashes) for look in results.record.looks)
    times = {0: "not been scored", 1: "been scored once"}.get(looks, f"been scored {looks} times")
    sentences = [
        f"The held-out patients have {times}{'' if results.evaluated or not looks else ', not by this model'}."
    ]
    for result in results.looks:
        if result.stored.look.level == "external":
            sentences.append(f"An external cohort of {len(result.stored.table.ids)} patients was scored.")
        if result.amendment:
            sentences.append(f"Of their labels, {len(result.amendment.labels)} were corrected afterwards.")
    if results.champion.summary.pointing:
        sentences.append(
            "Localisation was the share of marked patients whose top-ranked region held a marked abnormal cell, and "
            "was compared with that of a region placed at random."
        )
    if others := len(results.other_studies):
        sentences.append(f"The same patients were used in {others} other {'study' if others == 1 else 'studies'}.")
    version = results.study.tag("version.raamil") or raamil.__version__
    return [
        *sentences,
        "All intervals are 95%. Those of proportions are by Wilson's method. Those of weighted F1 and of the areas "
        "under curves are percentiles of 2,000 resamples of the patients, widened where they were narrower than "
        "Wilson's at that value.",
        "Differences from the baselines are paired, on the same resamples, and are not adjusted for their number.",
        "Skill was tested by permuting the predictions among the patients 9,999 times.",
        f"The study was run with raamil {version}.",
    ]
