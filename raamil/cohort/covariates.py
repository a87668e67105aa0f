"""Taking clinical columns from a cohort's table, and refusing those that would cheat."""

from collections.abc import Mapping, Sequence

import numpy as np

from raamil.cohort.patients import SEVERAL, Patient, column_values
from raamil.errors import InputError, listed
from raamil.outcomes.outcome import Outcome
from raamil.tables.covariates import Covariate, Covariates
from raamil.tables.values import plain, words_in

Values = Mapping[str, Mapping[str, str]]
"""By patient, and then by column."""

FEWEST_VALUES = 10
_ID_WORDS = {"id", "mrn", "accession", "barcode", "serial", "index", "row", "nr", "no"}
_RESERVED = ("patient_id", "images")
"""The fields of a request to the server."""


def covariate_values(patients: Sequence[Patient], covariates: Covariates, flag: str = "--covariates") -> Values:
    """``flag`` says in an error what asks for the columns."""
    columns = {c.name: column_values(patients, c.name, flag, c.categories or ()) for c in covariates.columns}
    for name, values in columns.items():
        if several := [patient for patient, text in values.items() if text == SEVERAL]:
            raise InputError(
                f'{flag}: in the column "{name}", the rows of these patients have different values: {listed(several)}. '
                "Keep one value for each patient, such as that at diagnosis."
            )
    return {patient.id: {name: values[patient.id] for name, values in columns.items()} for patient in patients}


def checked_covariates(values: Values, development: Sequence[Patient], outcome: Outcome) -> Covariates:
    """Only development patients decide what the columns are. Everyone's values must be readable."""
    strata = outcome.groups([patient.label for patient in development])
    columns = []
    for name in values[development[0].id]:
        if plain(name) in map(plain, outcome.read_from):
            raise InputError(f'--covariates: the column "{name}" states the outcome itself. Leave it out.')
        texts = [values[patient.id][name] for patient in development]
        column = Covariate.of(name, texts)
        if fault := _fault(column, texts, strata) or _unreadable(column, values):
            raise InputError(f'--covariates: the column "{name}" {fault}')
        columns.append(column)
    return Covariates(columns)


def describe_covariate(column: Covariate, texts: Sequence[str]) -> str:
    """``texts`` are the development patients'."""
    numbers = [column.encoded(text)[0][0] for text in texts]
    if column.categories is not None:
        kind = f"the categories {listed(column.categories, 12)}"
    else:
        kind = f"numbers from {np.nanmin(numbers):g} to {np.nanmax(numbers):g} {column.numbers.unit}".rstrip()
        kind += ", each also as a category" if column.levels else ""
    return f'Covariate "{column.name}": {kind}; missing in {np.isnan(numbers).sum()} development patients.'


def require_usable(covariates: Covariates, values: Values, development: Sequence[Mapping[str, str]]) -> None:
    """Refuse a column that most of these patients cannot be scored on. It may be blank as often as in development."""
    for column in covariates.columns:
        texts = {patient: row[column.name] for patient, row in values.items()}
        notes = {patient: note for patient, text in texts.items() if (note := column.encoded(text)[1])}
        misread = [patient for patient in notes if texts[patient]]
        usable_in_development = np.mean([not column.encoded(row[column.name])[1] for row in development])
        if len(misread) > len(texts) / 2 or 1 - len(notes) / len(texts) < usable_in_development / 2:
            example = (misread or list(notes))[0]
            raise InputError(
                f'The label table\'s column "{column.name}" cannot be used for {len(notes)} of the {len(texts)} '
                f"patients, so nobody was scored. For {example}, {notes[example]}. Fill the column in as it was for "
                "the development patients, in the same unit or with the same categories."
            )


def _fault(column: Covariate, values: Sequence[str], labels: Sequence[str]) -> str | None:
    given = [value for value in values if value]
    if column.name in _RESERVED:
        return "has the name of a field of the server's requests. Rename it."
    if len(given) < FEWEST_VALUES:
        return f"has values for only {len(given)} development patients. Fill it in, or leave it out."
    if len(set(given)) == 1 and len(given) == len(values):
        return "is the same for every development patient. Leave it out."
    numbers = np.array([column.encoded(value)[0] for value in values])
    known = numbers[~np.isnan(numbers).any(axis=1)] if numbers.size else numbers[:0]
    if column.categories is not None and len(known) < len(given) / 2:
        return "is an id or free text: most of its values occur only once or twice. Leave it out."
    if column.categories is None and _numbers_patients(column.name, known[:, 0]):
        return "is an id: it numbers the patients. Leave it out."
    if told := _class_given_away(numbers, np.array(labels)):
        return (
            f'gives the label away: it alone tells "{told}" from the rest, by its values or by where it is blank. It '
            "was probably recorded after the diagnosis. Leave it out."
        )
    return None


def _numbers_patients(name: str, numbers: np.ndarray) -> bool:
    if len(set(numbers)) < len(numbers) or (numbers % 1).any() or not len(numbers):
        return False
    steps = np.diff(np.sort(numbers))
    in_sequence = len(numbers) >= 15 and np.median(steps) == 1 and np.ptp(numbers) < 2.5 * len(numbers)
    return bool(in_sequence or _ID_WORDS & set(words_in(name)))


def _class_given_away(numbers: np.ndarray, labels: np.ndarray) -> str | None:
    """The first class that a small tree tells from the rest all but perfectly, in cross-validation."""
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_leaf_nodes=max(numbers.shape[1] + 1, 4), class_weight="balanced", random_state=0)
    features = np.hstack([np.nan_to_num(numbers, nan=-1e30), np.isnan(numbers).any(axis=1, keepdims=True)])
    for name, count in zip(*np.unique(labels, return_counts=True), strict=True):
        if count >= 5 and cross_val_score(tree, features, labels == name, scoring="balanced_accuracy").mean() >= 0.97:
            return str(name)
    return None


def _unreadable(column: Covariate, values: Values) -> str | None:
    if column.categories is not None:
        return None
    texts = {patient: row[column.name] for patient, row in values.items() if row[column.name]}
    if odd := [f'"{text}" ({patient})' for patient, text in texts.items() if column.numbers.read(text) is None]:
        return (
            f"holds numbers, but also {listed(odd)}. Write one plain number for each patient, in one unit and with no "
            "comma between thousands, or leave the cell empty."
        )
    if codes := column.numbers.codes_among(texts.values()):
        return (
            f"has {listed(sorted(codes))}, which looks like a code for a missing value. If it is one, empty those "
            "cells. If it is a true value, write it as a bound, such as 99+."
        )
    return None
