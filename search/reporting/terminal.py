"""What ``run`` and ``evaluate`` print when they are done: last their own result, and then the one next step."""

from search.command_text import command
from search.models.cv_summary import FIGURE_NAMES, ONE_FOLDS_MODEL, interval
from search.models.registry import model_uri
from search.reporting import sentences
from search.reporting.decision_sentences import about_the_champion, about_the_patients, named_estimates
from search.reporting.pointing_sentences import about_pointing
from search.reporting.study_results import LookResult, StudyResults
from search.study.space import brief


def describe_outcome(results: StudyResults, look: LookResult | None = None) -> str:
    """``look`` is the one that was just taken or amended. Without one it is the study's own, at its hold-out."""
    external = look is not None and look.stored.look.level == "external"
    look = look or results.holdout
    parts = [
        [*sentences.caveats(results), *([] if external else _study(results))],
        _look(look) if look else [sentences.not_evaluated(results)],
        _next_step(results, external=external),
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _study(results: StudyResults) -> list[str]:
    champion, plan = results.champion, results.study.plan
    result = champion.summary.result
    states = [trial.state for trial in results.trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed"))
    chosen = results.winner.values if results.winner else {}
    values = ", ".join(f"{name} {brief(value)}" for name, value in chosen.items())
    choices = sentences.choices_made(results)
    rows = {
        "Best trial": f"{champion.summary.trial}{f' ({values})' if values else ''}",
        f"CV {plan.maximises.name}, raw": f"{result.mean:.3f} (standard deviation over folds {result.std:.3f})",
        f"CV {plan.maximises.name} corrected": f"{interval(result.corrected)}, for picking the best {choices}",
        "Registered model": f"{model_uri(plan.name)} (version {champion.version})",
    }
    return [
        f'Study "{plan.name}"{" (synthetic data)" if plan.synthetic else ""}: {len(states)} trials ({counts})',
        *(f"  {name:<25}{text}" for name, text in rows.items()),
        ONE_FOLDS_MODEL,
        *sentences.about_the_search(results),
        *about_the_champion(results),
        *about_pointing(results),
    ]


def _look(result: LookResult) -> list[str]:
    figures = {FIGURE_NAMES[name]: value for name, value in result.figures.overall.items()}
    late = result.rules.chosen_afterwards and result.assessment.point
    return [
        f"{result.title}, version {result.stored.look.version}, {len(result.stored.table.ids)} patients",
        *(f"  {name:<25}{interval(value)}" for name, value in (figures | named_estimates(result.assessment)).items()),
        *(["The operating point was chosen after the hold-out had been opened."] if late else []),
        *sentences.about_the_test(result),
        *sentences.against_the_baselines(result, most_figures=3),
        *about_the_patients(result),
    ]


def _next_step(results: StudyResults, *, external: bool) -> list[str]:
    study, name = results.study, results.study.plan.name
    if study.trials_judged < study.request.trials:
        return [f"To run its remaining trials, repeat the {command('run')} command."]
    if not (results.evaluated or external):
        again = any(results.record.scored(hashes) for hashes in study.plan.holdout_hashes)
        report = [f"Its report: {study.report_file}"] if study.report_file else []
        return [*report, "To evaluate it:", "  " + command("evaluate", {"study": name, "again": again})]
    if study.report_file:
        return [f"Open the report, or see it and the trials with {command('ui')}:", f"  {study.report_file}"]
    return ["For links to the report and the trials:", "  " + command("ui", {"study": name})]
