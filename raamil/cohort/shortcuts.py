"""Whether the label can be guessed without looking at a cell."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.patients import Patient, column_values
from raamil.errors import listed
from raamil.tables.values import Numbers

_SHUFFLES = 199
_CATEGORIES = 50
"""A column's rarer values count as one, so that the check stays linear in the patients."""
_COLUMNS = 100
_CLASSES = 50
_NAMES_A_THING = re.compile(r"(?:\b|_)(?:u?u?id|no|nr|index|accession|barcode|file|filename|path)$", re.IGNORECASE)
_NAMES_A_DIAGNOSIS = re.compile(
    "diagnos|finding|label|class|subtype|grade|histolog|bethesda|gleason|icd", re.IGNORECASE
)


def shortcuts(patients: Sequence[Patient]) -> list[Finding]:
    """Warn where a one-line rule is clearly better than chance, in size and in a permutation test."""
    sizes = Counter(patient.label for patient in patients if patient.sources)
    patients = [p for p in patients if p.label and p.sources and sizes[p.label] > 1]
    classes, truth = np.unique([patient.label for patient in patients], return_inverse=True)
    if not 2 <= len(classes) <= _CLASSES:
        return []
    chance, warnings = 1 / len(classes), []
    for (kind, name), features in _clues(patients).items():
        if score := _accuracy_above_chance(features, truth):
            cause = f"The label can be guessed from {name} alone (balanced accuracy {score:.2f}, chance {chance:.2f})"
            fix = "A model may learn that and not the cells, so test it on another cohort."
            warnings.append(Finding(kind, cause, fix))
    return warnings + _column_warnings(patients, truth, chance)


def _clues(patients: Sequence[Patient]) -> dict[tuple[Kind, str], np.ndarray]:
    bag_sizes = [sum(image.count for image in patient.sources) for patient in patients]
    clues = {
        (Kind.SHORTCUT_BY_SITE, "site"): _one_hot([patient.site for patient in patients]),
        (Kind.SHORTCUT_BY_SIZE, "bag size"): np.log(bag_sizes)[:, None],
    }
    if all(image.colour for patient in patients for image in patient.sources):
        colours = [np.mean([image.colour for image in patient.sources], axis=0) for patient in patients]
        clues[Kind.SHORTCUT_BY_COLOUR, "mean colour"] = np.array(colours)
    return clues


def _column_warnings(patients: Sequence[Patient], truth: np.ndarray, chance: float) -> list[Finding]:
    headers = dict.fromkeys(header for patient in patients for header in patient.columns)
    revealing, finer = [], []
    for header in list(headers)[:_COLUMNS]:
        values = list(column_values(patients, header, "").values())
        if values == [patient.site for patient in patients]:
            continue
        features = _as_features(header, values)
        score = None if features is None else _accuracy_above_chance(features, truth)
        if score is None:
            continue
        distinct = set(values)
        within_classes = len(set(zip(values, truth.tolist(), strict=True))) == len(distinct) <= len(values) / 2
        if not within_classes:
            revealing.append(f'"{header}" (balanced accuracy {score:.2f})')
        elif not _NAMES_A_DIAGNOSIS.search(header):
            finer.append(f'"{header}"')
    warnings = []
    if revealing:
        cause = f"The label can be guessed from the column {listed(revealing)} alone, where chance is {chance:.2f}"
        fix = (
            "From the images alone, the model may learn whatever of that shows in them, such as a scanner or "
            "a batch of stain. --folds-by and --subgroups show whether it does."
        )
        warnings.append(Finding(Kind.SHORTCUT_BY_COLUMN, cause, fix))
    if finer:
        fix = (
            "If it is the diagnosis in finer or other words, that is harmless. If it is a site, scanner or batch, no "
            "study of this cohort can tell it from the disease."
        )
        cause = f"Each value of the column {listed(finer)} occurs in one class only"
        warnings.append(Finding(Kind.COLUMN_WITHIN_CLASSES, cause, fix))
    return warnings


def _as_features(header: str, values: list[str]) -> np.ndarray | None:
    """A column as numbers or categories, or ``None`` if it only names patients or files."""
    filled = [value for value in values if value]
    distinct = set(filled)
    mostly_unique = len(distinct) > len(values) / 2
    style = Numbers.of(filled)
    numbers = {value: number for value in distinct if style and (number := style.read(value)) is not None}
    if len(numbers) < len(distinct):
        return None if mostly_unique else _one_hot(values)
    is_serial = len(distinct) == len(values) and all(value.isdigit() for value in distinct)
    if is_serial or (mostly_unique and _NAMES_A_THING.search(header)):
        return None
    if len(distinct) <= min(len(values) / 8, 12) or _NAMES_A_THING.search(header):  # Codes, not amounts.
        return _one_hot(values)
    middle = np.median([numbers[value] for value in filled] or [0])
    return np.array([[numbers.get(value, middle)] for value in values])


def _one_hot(values: Sequence[str]) -> np.ndarray:
    commonest = [value for value, _ in Counter(values).most_common(_CATEGORIES)]
    return np.array([[value == category for category in commonest] for value in values], float)


def _accuracy_above_chance(features: np.ndarray, truth: np.ndarray) -> float | None:
    """The rule's accuracy, if it is a quarter of the way from chance to perfect and no shuffle but one is as good."""
    if np.ptp(features, axis=0).max() == 0:
        return None
    chance = 1 / (truth.max() + 1)
    score = _nearest_mean_accuracy(features, truth)
    if score < chance + (1 - chance) / 4:
        return None
    rng = np.random.default_rng(0)
    as_good = sum(_nearest_mean_accuracy(features, rng.permutation(truth)) >= score for _ in range(_SHUFFLES))
    return score if (as_good + 1) / (_SHUFFLES + 1) <= 0.01 else None


def _nearest_mean_accuracy(features: np.ndarray, truth: np.ndarray) -> float:
    """Leave-one-out balanced accuracy of giving each patient the class with the nearest mean."""
    member = np.eye(truth.max() + 1)[truth]
    counts = member.sum(axis=0)
    offsets = features[:, None] - member.T @ features / counts[:, None]
    # Leaving a patient out moves their own class's mean away from them by n / (n - 1).
    distances = np.linalg.norm(offsets, axis=-1) * np.where(member, counts / (counts - 1), 1)
    return float(((distances.argmin(axis=1) == truth) @ member / counts).mean())
