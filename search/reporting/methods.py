"""A methods paragraph, in which every statement is read from the study."""

import raamil
from raamil.errors import listed
from raamil.features.view import describe_view
from raamil.members import SEARCHED, members
from search.models.cv_summary import ONE_FOLDS_MODEL
from search.reporting.model_words import member_words, series
from search.reporting.sentences import choices_made
from search.reporting.study_results import StudyResults
from search.study.space import brief, describe, searched


def methods_paragraph(results: StudyResults) -> str:
    parts = (_cohort, _tokens, _model, _search, _decisions, _evaluation)
    return " ".join(sentence for part in parts for sentence in part(results))


def _cohort(results: StudyResults) -> list[str]:
    plan = results.study.plan
    patients = "synthetic patients" if plan.synthetic else "patients"
    together = f" Patients with the same {plan.folds_by} were kept within one fold." if plan.folds_by else ""
    marked = [sum(not mark.normal for mark in patient.marks) for patient in plan.development]
    marks = f" {sum(marked)} abnormal cells were marked in {sum(map(bool, marked))} of those." if any(marked) else ""
    return [
        f"The cohort had {len(plan.patients)} {patients} in {len(plan.classes)} classes "
        f"({listed(results.classes, len(plan.classes))}). {len(plan.holdout)} were held out, and the other "
        f"{len(plan.development)} formed five cross-validation folds, by patient.{marks}{together}"
    ]


def _tokens(results: StudyResults) -> list[str]:
    plan, reading = results.study.plan, results.study.request.reading
    if reading and reading.features:
        limit = f", with {describe_view(plan.view)}" if plan.view else ""
        return [f"Tile features were computed beforehand ({plan.encoder}){limit}."]
    whole = "" if "tile" in plan.view else " Each image was resized whole to the encoder's input."
    view = f", using {describe_view(plan.view)}" if plan.view else ""
    sentences = [f"Tokens came from the frozen encoder {plan.encoder}{view}.{whole}"]
    if plan.scout:
        scales = "; ".join(row.scale for row in plan.scout)
        sentences.append(f"The scale was chosen among {len(plan.scout)} ({scales}) by cross-validated log loss.")
    return sentences


def _model(results: StudyResults) -> list[str]:
    if results.winner is None:
        return []
    settings = results.winner.settings
    sentences = [members()[SEARCHED].words(settings).about]
    if weights := results.champion.summary.weights:
        shares = series([f"{member_words(name).phrase} ({share:.0%})" for name, share in weights.items()])
        blend = (
            f"The model sums the scaled log-odds of {shares}, with weights that were fitted to their out-of-fold "
            "predictions."
        )
        return [*sentences, blend, *(member_words(name).about for name in results.champion.summary.partners)]
    for name in results.champion.summary.partners:
        words, share = members()[name].words(settings), brief(members()[name].share(settings))
        sentences += [
            f"Its probabilities were averaged with those of {words.phrase}, at a weight of {share}.",
            words.about,
        ]
    return sentences


def _search(results: StudyResults) -> list[str]:
    space, summary = searched(results.study.plan.space), results.champion.summary
    ranges = "; ".join(f"{name}: {describe(entry)}" for name, entry in space.items()) or "no setting was varied"
    pruned = sum(trial.state == "pruned" for trial in results.trials)
    values = results.winner.values if results.winner else {}
    chosen = f" ({', '.join(f'{name} {brief(value)}' for name, value in values.items())})" if values else ""
    return [
        f"Optuna ran {len(results.trials)} trials ({ranges}) for the best mean weighted F1 over the folds"
        f"{f', and {pruned} were pruned' if pruned else ''}.",
        f"The final model averages the five fold models of trial {summary.trial}{chosen}.",
        f"The cross-validated figure was corrected for the choice of {choices_made(results)} by bootstrap "
        f"bias-corrected cross-validation. {ONE_FOLDS_MODEL}",
        f"The baselines were {series([results.words[name].phrase for name in summary.baselines])}, on the same folds.",
    ]


def _decisions(results: StudyResults) -> list[str]:
    rules, sentences = results.champion.rules, []
    if rules.calibration:
        sentences.append("A temperature and a bias for each class were fitted to the out-of-fold predictions.")
    if point := rules.operating_point:
        sentences.append(
            f"The threshold for referral, a risk of {point.threshold:.3g}, was fixed on the {point.positives} positive "
            f"development patients for {point.target}."
        )
    if rules.chosen_afterwards:
        sentences.append("This version of the model was chosen after the hold-out had been opened.")
    return sentences


def _evaluation(results: StudyResults) -> list[str]:
    hashes = {key for member in results.study.plan.holdout for key in member.hashes}
    looks = sum(not hashes.isdisjoint(look.hashes) for look in results.record.looks)
    times = {0: "not been scored", 1: "been scored once"}.get(looks, f"been scored {looks} times")
    sentences = [
        f"The held-out patients have {times}{'' if results.evaluated or not looks else ', not by this model'}."
    ]
    for result in results.looks:
        if result.stored.look.level == "external":
            sentences.append(f"An external cohort of {len(result.stored.table.ids)} patients was scored.")
        if result.amendment:
            sentences.append(f"{len(result.amendment.labels)} of their labels were corrected afterwards.")
    if others := len(results.other_studies):
        sentences.append(f"{others} other {'study' if others == 1 else 'studies'} used the same patients.")
    version = results.study.tag("version.raamil") or raamil.__version__
    return [*sentences, f"Intervals are 95%. The study was run with raamil {version}."]
