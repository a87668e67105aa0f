"""Does the model point at the cell? What the report, the terminal and the review page say of that."""

from collections.abc import Mapping

from raamil.members.regressions import Majority
from raamil.stats.pointing import SUGGESTED, UNAIDED, Pointing
from search.reporting.model_words import member_words
from search.reporting.study_results import StudyResults

NOT_CHECKED = "Whether its regions show the abnormal cells was not checked. That takes marked cells: see --annotations."
ONLY_SUGGESTED = (
    "All the marks were made on regions that a model had shown, which favours that model. So whether it points at the "
    "abnormal cells was not fairly checked. That takes cells that a reader found unaided."
)


def pointing_tables(results: StudyResults, kind: str) -> dict[str, Mapping[str, Pointing]]:
    """For one kind of mark, by where it was measured."""
    looked = results.holdout.stored.pointing if results.holdout else {}
    tables = {"out of fold": results.champion.summary.pointing, "in the hold-out": looked}
    return {where: table[kind] for where, table in tables.items() if kind in table}


def about_pointing(results: StudyResults) -> list[str]:
    summary, tables = results.champion.summary, pointing_tables(results, UNAIDED)
    if not tables:
        return [ONLY_SUGGESTED if pointing_tables(results, SUGGESTED) else NOT_CHECKED]
    shown = {where: table[summary.regions_from] for where, table in tables.items()}
    counts = " and ".join(
        f"{each.top_hits} of {each.patients} marked patients {where} ({each.top.value:.0%}, where chance is "
        f"{each.top_chance:.0%})"
        for where, each in shown.items()
    )
    whose = f", which is from {member_words(summary.regions_from).phrase}," if summary.partners else ""
    sentences = [f"The top region{whose} holds a marked abnormal cell in {counts}."]
    if not any(each.beats_chance for each in shown.values()):
        guessing = next(row.main.corrected.value for row in summary.rows if row.model == Majority.name)
        sentences.append(
            "The model scores well, but is not shown to point at the abnormal cells more often than chance. It may go "
            "by something else, such as the stain or the look of the field, so do not trust its regions."
            if summary.rows[0].main.corrected.low > guessing
            else "That cannot be told from chance, so do not trust its regions."
        )
    return sentences
