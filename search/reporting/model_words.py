"""What the report calls a study's models and says of them. All of it comes from their members."""

from collections.abc import Sequence

from raamil.members import SEARCHED, members
from raamil.members.member import Words
from raamil.nn.settings import TrainingSettings
from search.models.cv_summary import Summary


def words_of(summary: Summary) -> dict[str, Words]:
    """For the winner, and then for each baseline."""
    return {row.model: _words(row.model, summary.partners) for row in summary.rows}


def _words(model: str, partners: Sequence[str]) -> Words:
    """``model`` is a member's name, or the searched network's setting of that name."""
    if model in members():
        own = members()[model].words(TrainingSettings())
        return Words(f"{own.title} alone", f"{own.phrase} alone", own.about) if model in partners else own
    own = members()[SEARCHED].words(TrainingSettings(model=model))  # type: ignore[arg-type]
    title = " + ".join([own.title, *partners])
    about = (
        f"{own.title} takes the winner's settings and has no search of its own, so it is an ablation that favours RAA."
    )
    return Words(title, f"{own.phrase} with {phrases(partners)}" if partners else own.phrase, about)


def phrases(names: Sequence[str]) -> str:
    return series([members()[name].words(TrainingSettings()).phrase for name in names])


def maps_note(partners: Sequence[str]) -> str:
    """What attention maps leave out. It is empty for a model that is one network."""
    return f"The maps show only the attention member, and not {phrases(partners)}." if partners else ""


def series(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
