"""Whether the label can be guessed without looking at a cell."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from raamil.cohort.patients import Patient

_SHUFFLES = 199
_SITES = 50
"""The rarer sites count as one, so that the check stays linear in the patients."""


def shortcut_warnings(patients: Sequence[Patient]) -> list[str]:
    """Warn where a one-line rule is clearly better than chance, in size and in a permutation test."""
    sizes = Counter(patient.label for patient in patients if patient.images)
    patients = [p for p in patients if p.label and p.images and sizes[p.label] > 1]
    classes, truth = np.unique([patient.label for patient in patients], return_inverse=True)
    if len(classes) < 2:
        return []
    sites = [site for site, _ in Counter(patient.site for patient in patients).most_common(_SITES)]
    clues = {
        "site": [[patient.site == site for site in sites] for patient in patients],
        "bag size": [[np.log(len(patient.images))] for patient in patients],
        "mean colour": [np.mean([image.colour for image in patient.images], axis=0) for patient in patients],
    }
    chance, rng, warnings = 1 / len(classes), np.random.default_rng(0), []
    for name, values in clues.items():
        features = np.array(values, float)
        if np.ptp(features, axis=0).max() == 0:
            continue
        score = _nearest_mean_accuracy(features, truth)
        if score < chance + (1 - chance) / 4:
            continue
        as_good = sum(_nearest_mean_accuracy(features, rng.permutation(truth)) >= score for _ in range(_SHUFFLES))
        if (as_good + 1) / (_SHUFFLES + 1) <= 0.01:
            warnings.append(
                f"The label can be guessed from {name} alone (balanced accuracy {score:.2f}, where chance is "
                f"{chance:.2f}). A model may learn that and not the cells, so test it on another cohort."
            )
    return warnings


def _nearest_mean_accuracy(features: np.ndarray, truth: np.ndarray) -> float:
    """Leave-one-out balanced accuracy of giving each patient the class with the nearest mean."""
    member = np.eye(truth.max() + 1)[truth]
    counts = member.sum(axis=0)
    offsets = features[:, None] - member.T @ features / counts[:, None]
    # Leaving a patient out moves their own class's mean away from them by n / (n - 1).
    distances = np.linalg.norm(offsets, axis=-1) * np.where(member, counts / (counts - 1), 1)
    return float(((distances.argmin(axis=1) == truth) @ member / counts).mean())
