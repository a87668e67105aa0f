"""Does the model point at the cell? What the report, the terminal and the review page say of that."""

from collections.abc import Mapping

from raamil.members.regressions import Majority
from raamil.stats.pointing import Pointing
from search.reporting.model_words import member_words
from search.reporting.study_results import StudyResults

NOT_CHECKED = (
    "Whether the regions that the model shows are the abnormal cells was not checked. That takes marked cells: see "
    "--annotations."
)


def pointing_tables(results: StudyResults) -> dict[str, Mapping[str, Pointing]]:
    """By where it was measured. The best test comes last."""
    looked = results.holdout.stored.pointing if results.holdout else {}
    tables = {"out of fold": results.champion.summary.pointing, "in the hold-out": looked}
    return {where: table for where, table in tables.items() if table}


def about_pointing(results: StudyResults) -> list[str]:
    summary, tables = results.champion.summary, pointing_tables(results)
    if not tables:
        return [NOT_CHECKED]
    own = {where: table[summary.regions_from] for where, table in tables.items()}
    counts = " and ".join(
        f"{each.top_hits} of {each.patients} marked patients {where} ({each.top.value:.0%}, where chance is "
        f"{each.top_chance:.0%})"
        for where, each in own.items()
    )
    whose = f", which is from {member_words(summary.regions_from).phrase}," if summary.partners else ""
    sentences = [f"The top region{whose} holds a marked abnormal cell in {counts}."]
    if not any(each.beats_chance for each in own.values()):
        guessing = next(row.corrected.value for row in summary.rows if row.model == Majority.name)
        sentences.append(
            "The model scores well, but is not shown to point at the abnormal cells more often than chance. It may go "
            "by something else, such as the stain or the look of the field, so do not trust its regions."
            if summary.rows[0].corrected.low > guessing
            else "That cannot be told from chance, so do not trust its regions."
        )
    return sentences
