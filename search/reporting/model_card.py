"""The model card: the registered model's description, and an export's README. It names no patient and no file."""

import re
from collections import Counter

from raamil.cohort.findings import Kind
from raamil.features.view import describe_view
from search.models.cv_summary import ONE_FOLDS_MODEL, interval
from search.reporting.decision_sentences import named_estimates, weak_classes
from search.reporting.pointing_sentences import about_pointing
from search.reporting.sentences import choices_made, look_sentences
from search.reporting.study_results import StudyResults

LONGEST = 5000
"""MLflow's column for a description holds no more characters."""
SERVING = "    pip install -r requirements.txt\n    mlflow models serve -m . --env-manager local -p 5001"

_USE = (
    "Research software, not a medical device. It gives one of its classes to a patient whose images are made as its "
    "cohort's were, for a qualified person to check. It has no answer for any other diagnosis."
)
_STATUS = (
    "Probabilities are calibrated on the development patients. A patient whose `status` is `blank` (empty glass), "
    "`partial` (not read whole), `out_of_range` (a clinical value or an amount of specimen far outside those "
    "patients') or `unfamiliar` (unlike those patients) needs a person, whatever the prediction. The "
    "same tissue from another laboratory can pass as `ok`."
)
_SHORTCUT = "The label can be guessed from {} alone, and the model may have learnt that."
_WARNINGS = {
    Kind.SHORTCUT_BY_SITE: _SHORTCUT.format("the site"),
    Kind.SHORTCUT_BY_SIZE: _SHORTCUT.format("the number of a patient's images or tiles"),
    Kind.SHORTCUT_BY_COLOUR: _SHORTCUT.format("mean colour"),
    Kind.SHORTCUT_BY_COLUMN: _SHORTCUT.format("another column of the table"),
    Kind.COLUMN_WITHIN_CLASSES: "Each value of another column of the table occurs in one class only.",
    Kind.NEAR_COPIES: "Some patients share a near-copy of a file, and were kept on one side and in one fold.",
    Kind.ONE_PERSON: "Some patients may be one person, and were kept on one side and in one fold.",
    Kind.COMMON_PICTURE: "Many patients have nearly the same picture.",
    Kind.NO_PATIENT_COLUMN: "Each slide or image counts as a patient, so one person may be on both sides of the split.",
    Kind.GROUPS_ON_BOTH_SIDES: "Some sites or other groups have patients on both sides of the split.",
    Kind.MOVED: "Some patients were on the other side of the split in an earlier study.",
    Kind.CLASS_MISSING: "A class is missing from the hold-out or from some folds.",
    Kind.NO_DIAGNOSIS: "{count} patients had no diagnosis, and were left out.",
    Kind.NO_ROW: "{count} folders or slides had no row in the table, and were left out.",
    Kind.NO_PATIENT: "{count} files belonged to no patient, and were left out.",
    Kind.NO_SPECIMEN: "{count} masks and other files that are no specimens were left out.",
    Kind.BLANK: "{count} blank images were used as they are.",
    Kind.FLAT: "{count} images have only flat colours, as masks have.",
    Kind.REPEATED: "{count} patients have the same image twice.",
    Kind.SHRUNK: "Images were shrunk more than three times, which loses nuclear detail.",
    Kind.NO_COORDINATES: "The features have no coordinates, so the model has no region-affinity attention.",
}
"""What the card says of each kind of finding. It only counts those of any other kind."""


def model_card(results: StudyResults) -> str:
    """Markdown. Where it would be too long, the longest section is cut, and the report has the rest."""
    plan = results.study.plan
    sections = {
        f"# {results.title} on {as_text(plan.name)}": [
            _origin(results),
            *map(as_text, weak_classes(results)),
            " ".join(about_pointing(results)),
        ],
        "## Hold-out": _holdout(results),
        "## Intended use": [_USE],
        "## Decisions": _decisions(results),
        "## Cohort and encoder": _cohort(results),
        "## Cross-validation and baselines": [_baselines(results)],
        "## The audit's warnings": [_warnings(results)],
        "## To serve an exported copy": [SERVING, *_fields_needed(results)],
    }
    texts = ["\n\n".join([title, *paragraphs]) for title, paragraphs in sections.items()]
    while len("\n\n".join(texts)) >= LONGEST:
        longest = max(range(len(texts)), key=lambda index: len(texts[index]))
        texts[longest] = f"{texts[longest][:-100].rstrip()} … (the study's report has the rest)"
    return "\n\n".join(texts) + "\n"


def _origin(results: StudyResults) -> str:
    champion = results.champion
    synthetic = " It was trained on SYNTHETIC drawings." if results.study.plan.synthetic else ""
    late = " **It was chosen afterwards: the hold-out had been opened before.**"
    late = late if champion.rules.chosen_afterwards else ""
    return f"Version {champion.version}: the five fold models of trial {champion.summary.trial}.{synthetic}{late}"


def _holdout(results: StudyResults) -> list[str]:
    paragraphs = [] if results.evaluated else ["This version is not evaluated on the hold-out."]
    for result in results.looks:
        others = [f"{name} {interval(value)}" for name, value in named_estimates(result.assessment).items()]
        beyond = [text for text in others if not text.startswith(("Sensitivity", "Specificity"))]
        paragraphs += map(as_text, [" ".join(look_sentences(result)), *(["; ".join(beyond) + "."] if beyond else [])])
    return paragraphs


def _decisions(results: StudyResults) -> list[str]:
    point = results.champion.rules.operating_point
    if results.champion.rules.calibration is None:
        return ["This version has no calibration, status or operating point."]
    if point is None:
        return [_STATUS, "It has no operating point, so it refers nobody."]
    return [
        _STATUS,
        f"Operating point: {as_text(str(point.target))}. A patient is referred if their `risk` is "
        f"{point.threshold:.3g} or more, or their status is not `ok`. That threshold was fixed on {point.positives} "
        "positive development patients.",
    ]


def _cohort(results: StudyResults) -> list[str]:
    plan = results.study.plan
    sizes = Counter(enrolled.label for enrolled in plan.development)
    classes = ", ".join(f"{as_text(name)} ({sizes[name]})" for name in results.classes)
    return [
        f"Encoder: {as_text(plan.encoder)}. Its licence: {as_text(plan.encoder_licence)}."
        + (f" It uses {describe_view(plan.view)}." if plan.view else ""),
        f"{len(plan.holdout)} patients were held out, and {len(plan.development)} were in development: {classes}.",
    ]


def _fields_needed(results: StudyResults) -> list[str]:
    names = as_text(", ".join(results.study.plan.covariates.names))
    return [f"Beside `patient_id` and `images`, each record needs the clinical variables: {names}."] if names else []


def _baselines(results: StudyResults) -> str:
    summary = results.champion.summary
    names = {model: words.title for model, words in results.words.items()}
    figures = {as_text(names[row.model]): row.figures[summary.objective] for row in summary.rows}
    rows = [f"- {name}: {each.mean:.3f} raw, {interval(each.corrected)} corrected" for name, each in figures.items()]
    lead = f"The {results.study.plan.maximises.name}, raw and corrected for choosing the best {choices_made(results)}:"
    return "\n".join([lead, "", *rows, "", ONE_FOLDS_MODEL])


def _warnings(results: StudyResults) -> str:
    counts, others = Counter[Kind](), len(results.study.departures)
    for finding in results.study.plan.warnings:
        if finding.kind in _WARNINGS:
            counts[finding.kind] += len(finding.paths or finding.patients)
        else:
            others += 1
    lines = [_WARNINGS[kind].format(count=count) for kind, count in counts.items()]
    if others:
        lines.append(f"Further warnings, which only the study's report spells out: {others}.")
    return "\n".join(f"- {line}" for line in lines) or "None."


def as_text(text: str) -> str:
    """Users' text, kept from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]$~|]|<(?! )|&(?=\S+;)|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
