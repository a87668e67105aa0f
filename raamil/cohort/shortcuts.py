"""Whether the label can be guessed without looking at a cell."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.patients import Patient, column_values, headers_of
from raamil.tables.values import Numbers, plain

_SHUFFLES = 199
_CATEGORIES = 50
"""A column's rarer values count as one, so that the check stays linear in the patients."""
_COLUMNS = 100
_CLASSES = 50
_NAMES_A_THING = re.compile(r"(?i)(?:\b|_)(?:u?u?id|no|nr|index|accession|barcode|file|filename|path)$")
_NAMES_A_DIAGNOSIS = re.compile("(?i)diagnos|finding|label|class|subtype|grade|histolog|bethesda|gleason|icd")
_ADVICE = (
    "A model may learn whatever of that shows in the images, and not the cells. Test it on another cohort, "
    "or with --folds-by and --subgroups. For a known risk factor, --covariates shows what the images add to it."
)


def shortcuts(patients: Sequence[Patient], but: Sequence[str] = ()) -> Iterator[Finding]:
    """Warn where a one-line rule is clearly better than chance, in size and in a permutation test.

    ``but`` are the columns that state the outcome.
    """
    sizes = Counter(patient.label for patient in patients if patient.sources)
    patients = [p for p in patients if p.label and p.sources and sizes[p.label] > 1]
    classes, truth = np.unique([patient.label for patient in patients], return_inverse=True)
    for kind, name, features in _clues(patients, but) if 2 <= len(classes) <= _CLASSES else ():
        if score := _accuracy_above_chance(features, truth):
            accuracy = f"balanced accuracy {score:.2f}, chance {1 / len(classes):.2f}"
            what = "outcome" if but else "label"
            yield Finding(kind, f"The {what} can be guessed from {name} alone ({accuracy})", _ADVICE)


def _clues(patients: Sequence[Patient], but: Sequence[str]) -> Iterator[tuple[Kind, str, np.ndarray]]:
    sites = [patient.site for patient in patients]
    yield Kind.SHORTCUT_BY_SITE, "site", _one_hot(sites)
    bag_sizes = [sum(image.count for image in patient.sources) for patient in patients]
    yield Kind.SHORTCUT_BY_SIZE, "bag size", np.log(bag_sizes)[:, None]
    if all(image.colour for patient in patients for image in patient.sources):
        colours = [np.mean([image.colour for image in patient.sources], axis=0) for patient in patients]
        yield Kind.SHORTCUT_BY_COLOUR, "mean colour", np.array(colours)
    for header in headers_of(patients)[:_COLUMNS]:
        values = list(column_values(patients, header, "").values())
        is_a_clue = values != sites and plain(header) not in map(plain, but) and not _NAMES_A_DIAGNOSIS.search(header)
        if is_a_clue and (features := _as_features(header, values)) is not None:
            yield Kind.SHORTCUT_BY_COLUMN, f'the column "{header}"', features


def _as_features(header: str, values: list[str]) -> np.ndarray | None:
    """A column as numbers or categories, or ``None`` if it only names patients or files."""
    distinct = set(values) - {""}
    style = None if _NAMES_A_THING.search(header) else Numbers.of(values)
    numbers = {value: number for value in distinct if style and (number := style.read(value)) is not None}
    is_serial = len(distinct) == len(values) and all(value.isdigit() for value in distinct)
    are_codes = len(distinct) <= min(len(values) / 8, 12)
    if len(numbers) < len(distinct) or is_serial or are_codes:
        return None if len(distinct) > len(values) / 2 else _one_hot(values)
    middle = np.median([numbers[value] for value in values if value])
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
