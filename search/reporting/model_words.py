"""What the report calls a study's models and says of them. All of it comes from their members."""

from collections.abc import Sequence

from raamil.members import CLINICAL, SEARCHED, members
from raamil.members.member import Words
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.classes import Classes
from raamil.outcomes.outcome import Outcome
from search.models.cv_summary import IMAGES, Summary
from search.study.plan import Plan


def words_of(summary: Summary, kind: type[Outcome]) -> dict[str, Words]:
    """For the winner, and then for each baseline."""
    found = {row.model: _words(row.model, summary, kind) for row in summary.rows}
    network = network_words(summary.rows[0].model)
    images = set(summary.partners) - {CLINICAL}
    if summary.weights:
        title, phrase = ("Blended MIL", "the blend") if images else (network.title, network.phrase)
        found[summary.rows[0].model] = Words(f"{title} + clinical" if summary.images_blend else title, phrase, "")
    if SEARCHED in found:
        about = f"The attention member is the best trial's network, {network.phrase}."
        found[SEARCHED] = Words("Attention member alone", "the attention member alone", about)
    return found


def _words(model: str, summary: Summary, kind: type[Outcome]) -> Words:
    """``model`` is a member's name, or the searched network's."""
    if model == IMAGES:
        return Words("Images alone", "the images alone", "The images alone are the model without its clinical member.")
    if model in members():
        words = members()[model].words(TrainingSettings(), kind)
        return (
            Words(f"{words.title} alone", f"{words.phrase} alone", words.about) if model in summary.partners else words
        )
    network = network_words(model)
    partners = () if summary.weights else summary.partners
    about = (
        f"{network.title} has the best trial's settings and no search of its own, so it is an ablation that favours "
        "RAA."
    )
    others = series([member_words(name, kind).phrase for name in partners])
    phrase = f"{network.phrase} with {others}" if partners else network.phrase
    return Words(" + ".join([network.title, *partners]), phrase, about)


def network_words(name: str) -> Words:
    model, _, class_name = name.partition(" ")
    if class_name:
        return Words(class_name, class_name, "")
    return members()[SEARCHED].words(TrainingSettings(model=model), Classes)  # type: ignore[arg-type]


def member_words(name: str, kind: type[Outcome] = Classes) -> Words:
    """For a member as a part of the model. Only a regression's words depend on the ``kind``."""
    words = members()[name].words(TrainingSettings(), kind)
    return Words("Attention member", "the attention member", words.about) if name == SEARCHED else words


def choices_made(plan: Plan) -> str:
    """What the corrected figure is corrected for."""
    return series([*(["scale"] if plan.scout else []), "epoch", "trial", *(["weights"] if plan.learnt else [])])


def maps_note(partners: Sequence[str], shown: str) -> str:
    """Whose evidence the maps and regions are. It is empty for a model that is one network."""
    return f"The maps show only {member_words(shown).phrase}, one of the model's members." if partners else ""


def series(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def percent(probability: float) -> str:
    """No model is sure enough for 0% or 100%."""
    return "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"
