"""What ``run`` and ``evaluate`` print when they are done."""

from search.command_text import command
from search.models.cv_summary import FIGURE_NAMES, interval
from search.models.registry import model_uri
from search.reporting import links
from search.reporting.decision_sentences import about_the_look, named_estimates
from search.reporting.sentences import opening
from search.reporting.study_results import StudyResults
from search.study.space import brief


def describe_outcome(results: StudyResults) -> str:
    study, champion, plan = results.study, results.champion, results.study.plan
    raw, spread, corrected = champion.summary.rows[0].figures(plan.objective)
    states = [trial.state for trial in results.trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed"))
    chosen = results.winner.values if results.winner else {}
    values = ", ".join(f"{name} {brief(value)}" for name, value in chosen.items())
    lines = [
        f'Study "{plan.name}"{" (synthetic data)" if plan.synthetic else ""}: {len(states)} trials ({counts})',
        f"  Best trial               {champion.summary.trial}{f' ({values})' if values else ''}",
        f"  {f'CV {plan.maximises.name}, raw':<25}{raw:.3f} (standard deviation over folds {spread:.3f})",
        f"  {f'CV {plan.maximises.name} corrected':<25}{interval(corrected)}",
        f"  Registered model         {model_uri(plan.name)} (version {champion.version})",
    ]
    for result in results.looks:
        lines += ["", f"{result.title}, version {result.stored.look.version}, {len(result.stored.table.ids)} patients"]
        lines += [f"  {FIGURE_NAMES[name]:<25}{interval(value)}" for name, value in result.figures.overall.items()]
        lines += [f"  {name:<25}{interval(value)}" for name, value in named_estimates(result.assessment).items()]
        lines += about_the_look(result) if result is not results.holdout else []
    lines += ["", *opening(results)]
    if study.trials_judged < study.request.trials:
        lines += [f"To run its remaining trials, repeat the {command('run')} command."]
    elif not results.evaluated:
        again = any(results.record.scored(hashes) for hashes in plan.holdout_hashes)
        lines += ["To evaluate it:", "  " + command("evaluate", {"study": plan.name, "again": again})]

    lines.append("")
    for purpose, words in links.commands(study).items():
        lines += [f"{purpose}:", f"  {words}"]
    for title, link in links.pages(study).items():
        lines += [f"{title}:", f"  {link}"]
    lines += ["The report as a file:", f"  {links.report_file(study) or command('report', {'study': plan.name})}"]
    return "\n".join(lines)
