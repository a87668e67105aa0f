"""Looking up one of the label table's other columns."""

from collections.abc import Collection, Sequence

from raamil.cohort.label_table import plain
from raamil.cohort.patients import Patient
from raamil.cohort.spellings import commonest_spellings, means_missing
from raamil.errors import InputError, listed


def column_values(patients: Sequence[Patient], name: str, flag: str, known: Collection[str] = ()) -> dict[str, str]:
    """Each patient's value in the column that ``flag`` names, in one spelling, and empty where it is missing.

    The header may be typed in any case and spacing, and ``site`` stands for whichever column gave the site.
    ``known`` are values that the column had in another table.
    """
    headers = list(dict.fromkeys(header for patient in patients for header in patient.columns))
    fitting = [name] if name in headers else [header for header in headers if plain(header) == plain(name)]
    if fitting:
        written = {patient.id: patient.columns.get(fitting[0], "") for patient in patients}
    elif plain(name) == "site" and any(patient.site for patient in patients):
        written = {patient.id: patient.site for patient in patients}
    else:
        known = f"Its other columns are {listed(headers, 20)}." if headers else "Add that column to a label table."
        raise InputError(f'{flag}: the label table has no column "{name}" beside the patient and the label. {known}')
    spellings = commonest_spellings(written.values())
    neighbours = {*spellings, *known}
    meanings = {text: "" if means_missing(text, neighbours) else spelling for text, spelling in spellings.items()}
    return {patient: meanings[text] for patient, text in written.items()}
