"""The model card: the registered model's description, and an export's README. It names no patient and no file."""

import re
from collections import Counter
from collections.abc import Sequence

from raamil.features.view import describe_view
from search.models.cv_summary import interval
from search.reporting.decision_sentences import named_estimates, weak_classes
from search.reporting.findings import Findings
from search.reporting.sentences import choices_made, look_sentences
from search.study.plan import Plan

LONGEST = 5000
"""MLflow's column for a description holds no more characters."""
SERVING = "    pip install -r requirements.txt\n    mlflow models serve -m . --env-manager local -p 5001"

_USE = (
    "Research software, not a medical device. It gives one of its classes to a patient whose images are made as its "
    "cohort's were, for a qualified person to check. It has no answer for any other diagnosis."
)
_STATUS = (
    "Probabilities are calibrated on the development patients. A patient whose `status` is `blank` (empty glass) or "
    "`unfamiliar` (unlike those patients) is always referred. The same tissue from another laboratory can pass as `ok`."
)
_PLAIN_WORD = re.compile(r"(--)?[a-z]+([-'][a-z]+)*|\d+(\.\d+)?%?|\d+-[a-z]+|CSV|UTF-8")
_COUNTED = r"(?! (patients|images|files|slides|of|more)\b)"


def model_card(findings: Findings) -> str:
    """Markdown. Where it would be too long, the longest section is cut, and the report has the rest."""
    plan, champion = findings.study.plan, findings.champion
    sections = {
        f"# {champion.summary.name} on {as_text(plan.name)}": [
            _origin(findings),
            *map(as_text, weak_classes(findings)),
        ],
        "## Hold-out": _holdout(findings),
        "## Intended use": [_USE],
        "## Decisions": _decisions(findings),
        "## Cohort and encoder": _cohort(findings),
        "## Cross-validation and baselines": [_baselines(findings)],
        "## The audit's warnings": [_warnings(plan)],
        "## To serve an exported copy": [SERVING],
    }
    texts = ["\n\n".join([title, *paragraphs]) for title, paragraphs in sections.items()]
    while len("\n\n".join(texts)) >= LONGEST:
        longest = max(range(len(texts)), key=lambda index: len(texts[index]))
        texts[longest] = f"{texts[longest][:-100].rstrip()} … (the study's report has the rest)"
    return "\n\n".join(texts) + "\n"


def anonymous(warning: str, patients: Sequence[str], classes: Sequence[str]) -> str:
    """A warning with its plain words, numbers and classes, and with "…" for whatever may be a name."""
    ids = [
        rf"(?<![\w.]){re.escape(name)}(?!\w|\.\d){_COUNTED * name.isdigit()}" for name in patients if name in warning
    ]
    text = re.sub("|".join(sorted(ids, key=len, reverse=True)), "…", warning) if ids else warning
    known = {word.strip('"(),.:;') for name in classes for word in name.split()}
    words, starts_sentence = [], True
    for word in text.split():
        core = word.strip('"(),.:;')
        plain = _PLAIN_WORD.fullmatch(core[:1].lower() + core[1:] if starts_sentence else core)
        words.append(word if plain or core in known else word.replace(core, "…"))
        starts_sentence = word.endswith(".")
    return re.sub(r"…(,? …)+", "…", " ".join(words))


def _origin(findings: Findings) -> str:
    champion = findings.champion
    synthetic = " It was trained on SYNTHETIC drawings." * findings.study.plan.synthetic
    late = " **It was chosen afterwards: the hold-out had been opened before.**" * champion.rules.chosen_afterwards
    return f"Version {champion.version}: the five fold models of trial {champion.summary.trial}.{synthetic}{late}"


def _holdout(findings: Findings) -> list[str]:
    paragraphs = [] if findings.evaluated else ["This version is not evaluated on the hold-out."]
    for result in findings.results:
        others = [f"{name} {interval(value)}" for name, value in named_estimates(result.assessment).items()]
        beyond = [text for text in others if not text.startswith(("Sensitivity", "Specificity"))]
        paragraphs.append(as_text(" ".join([*look_sentences(result), *(f"{text}." for text in beyond)])))
    return paragraphs


def _decisions(findings: Findings) -> list[str]:
    point = findings.champion.rules.operating_point
    if findings.champion.rules.calibration is None:
        return ["This version has no calibration, status or operating point."]
    if point is None:
        return [_STATUS, "It has no operating point."]
    return [
        _STATUS,
        f"Operating point: {as_text(str(point.target))}. A patient is referred from a `risk` of {point.threshold:.3g}, "
        f"which was fixed on {point.positives} positive development patients.",
    ]


def _cohort(findings: Findings) -> list[str]:
    plan = findings.study.plan
    sizes = Counter(member.label for member in plan.development)
    classes = ", ".join(f"{as_text(name)} ({sizes[name]})" for name in findings.classes)
    return [
        f"Encoder: {as_text(plan.encoder)}. Its licence: {as_text(plan.encoder_licence)}."
        + (f" It uses {describe_view(plan.view)}." if plan.view else ""),
        f"{len(plan.holdout)} patients were held out, and {len(plan.development)} were in development: {classes}.",
    ]


def _baselines(findings: Findings) -> str:
    summary = findings.champion.summary
    names = summary.names
    rows = [f"- {names[r.model]}: {r.weighted_f1:.3f} raw, {interval(r.corrected)} corrected" for r in summary.rows]
    lead = f"Weighted F1, raw and corrected for choosing the best {choices_made(findings)}:"
    return "\n".join([lead, "", *rows])


def _warnings(plan: Plan) -> str:
    ids = [member.id for member in plan.members]
    # Those on whom the study left out name people whose ids it does not know.
    shown = [warning for warning in plan.warnings if "left out" not in warning]
    lines = [f"- {as_text(anonymous(warning, ids, plan.classes))}" for warning in shown]
    if len(shown) < len(plan.warnings):
        lines.append("- Some files or patients were left out. The study's report names them.")
    return "\n".join(lines) or "None."


def as_text(text: str) -> str:
    """Users' text, kept from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]$~|]|<(?! )|&(?=\S+;)|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
