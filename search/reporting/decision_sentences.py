"""What the report, the terminal and the model card say of the decisions. None of it names a patient."""

from raamil.stats.assessment import Assessment
from raamil.stats.group_shift import SIGNIFICANCE
from raamil.stats.intervals import Estimate
from search.models.cv_summary import interval, p_in_words
from search.reporting.study_results import LookResult, StudyResults

NEARLY_EVERYONE = 0.2
"""A specificity below this clears too few to matter."""
ESTIMATE_NAMES = {
    "referral_sensitivity": "Sensitivity of referral",
    "referral_specificity": "Specificity of referral",
    "referral_ppv": "PPV of referral",
    "referral_npv": "NPV of referral",
    "quadratic_kappa": "Quadratic weighted kappa",
}


def about_the_look(result: LookResult) -> list[str]:
    assessment, sentences = result.assessment, []
    if assessment.point and assessment.referrals:
        figures = assessment.referrals.figures
        late = ", which was chosen after the hold-out had been opened" if result.rules.chosen_afterwards else ""
        sentences.append(
            f"At the operating point for {assessment.point.target}{late}, the sensitivity is "
            f"{interval(figures['sensitivity'])} and the specificity {interval(figures['specificity'])}."
        )
    return sentences + about_the_patients(result)


def about_the_patients(result: LookResult) -> list[str]:
    """Those of a look: any who are not ok, whether they differ as a group, and their corrected labels."""
    assessment, sentences = result.assessment, []
    if counts := assessment.not_ok_counts:
        kinds = " and ".join(f"{count} {'is' if count == 1 else 'are'} {status}" for status, count in counts.items())
        referred = ", as referred" if assessment.point else ""
        sentences.append(f"Of these patients {kinds}, and still counted in every figure{referred}.")
    shift = result.stored.details["shift"]
    if result.stored.look.level == "external" or (shift is not None and shift < SIGNIFICANCE):
        sentences += about_the_shift(shift, f"the patients of look {result.stored.look.number}")
    if result.amendment and result.amended:
        count = len(result.amendment.labels)
        labels = "1 label" if count == 1 else f"{count} labels"
        sentences.append(
            f"Amendment {result.amendment.number} ({result.amendment.date}) changed {labels} "
            f"after the study began. With the corrected labels, the same predictions have {_headline(result.amended)}."
        )
    return sentences


def about_the_shift(p_value: float | None, who: str = "these patients") -> list[str]:
    if p_value is None:
        return []
    test = f"allowing for their mix of classes ({p_in_words(p_value)})"
    if p_value >= SIGNIFICANCE:
        needed = f" That takes p < {SIGNIFICANCE:g}." if p_value < 0.1 else ""
        return [f"As a group, {who} are not shown to differ from the development patients, {test}.{needed}"]
    return [
        f"As a group, {who} differ from the development patients, {test}. Another stain, scanner or preparation does "
        "that, and the model may do worse on them, even where each one's status is ok. Next, test it on those whose "
        "diagnoses are known (raamil evaluate --data), and then train again on both cohorts (raamil run --data twice)."
    ]


def about_the_champion(results: StudyResults) -> list[str]:
    champion, sentences = results.champion, []
    point = champion.rules.operating_point
    if point and not results.evaluated:
        sentences.append(
            f"For {point.target}, version {champion.version} refers those whose risk is {point.threshold:.3g} or more. "
            "That operating point is not evaluated on the hold-out."
        )
    sentences += _cost_of_the_threshold(results.development)
    if point and results.study.plan.view.get("max_tiles") and not champion.rules.read_whole:
        sentences.append(
            "That threshold was fitted on samples of the patients' tiles. New patients are read whole, so its "
            "specificity on them may be far lower. A new study fits it on whole patients."
        )
    if champion.rules.chosen_afterwards and not (results.evaluated and point):
        sentences.append(
            f"Version {champion.version} was chosen afterwards: the hold-out had been opened before, so it is no "
            "fresh test of this version."
        )
    return sentences + weak_classes(results)


def _cost_of_the_threshold(development: Assessment | None) -> list[str]:
    if not (development and development.point and development.referrals):
        return []
    (low, high), specificity = development.point.expected_sensitivity, development.referrals.figures["specificity"]
    sentences = [
        f"Out of fold, the threshold has a specificity of {interval(specificity)}. With {development.point.positives} "
        f"positive patients to set it, expect a sensitivity between {low:.0%} and {high:.0%} on new ones."
    ]
    if specificity.value < NEARLY_EVERYONE:
        sentences.append("This threshold refers nearly everyone, so it saves a reader next to no work.")
    return sentences


def weak_classes(results: StudyResults) -> list[str]:
    assessments = {"in cross-validation": results.development}
    for result in results.looks:
        level = result.stored.look.level
        where = "in the hold-out" if level == "holdout" else f"in external look {result.stored.look.number}"
        assessments[where] = result.assessment
        assessments[f"{where} as amended"] = result.amended
    counts: dict[str, list[str]] = {name: [] for name in results.classes}
    for where, assessment in assessments.items():
        for name, (found, patients) in assessment.weak_classes.items() if assessment else ():
            counts[name].append(f"{found} of {patients} {where}")
    weak = [f'"{name}" ({", ".join(each)})' for name, each in counts.items() if each]
    return [f"The model finds under half of the patients with {'; '.join(weak)}."] if weak else []


def named_estimates(assessment: Assessment) -> dict[str, Estimate]:
    return {title: assessment.estimates[name] for name, title in ESTIMATE_NAMES.items() if name in assessment.estimates}


def _headline(assessment: Assessment) -> str:
    overall = assessment.figures.overall
    parts = [f"a weighted F1 of {interval(overall['weighted_f1'])}", f"an accuracy of {interval(overall['accuracy'])}"]
    if assessment.referrals:
        parts += [
            f"a {name} of {interval(assessment.referrals.figures[name])}" for name in ("sensitivity", "specificity")
        ]
    return f"{', '.join(parts[:-1])} and {parts[-1]}"
