from dataclasses import replace

from raamil import formats
from raamil.nn.settings import TrainingSettings
from search.models.cv_summary import Summary
from search.models.registry import ALIAS, OWNER, SUMMARY, model_name
from search.reporting.links import publish_views
from search.tuning.trials import stored_trials
from tests.search.tuning.simulation import Workers, blank_stores, made_up, new_study, search


def crown(study, number):
    client, name = study.tracker.client, model_name(study.plan.name)
    tags = {OWNER: study.plan.id, SUMMARY: formats.dump("summary", Summary(number, 3, []))}
    version = client.create_model_version(name, study.run.info.artifact_uri, tags=tags)
    client.set_registered_model_alias(name, ALIAS, version.version)
    publish_views(study)
    return [(trial.run.data.metrics["rank"], trial.run.data.tags["standing"]) for trial in stored_trials(study)]


def test_only_the_champion_is_marked_and_it_is_first_among_tied_trials(shared, tmp_path):
    study = new_study(blank_stores(shared, tmp_path), trials=3)
    search(study, Workers(1, lambda job: made_up(replace(job, settings=TrainingSettings()))))
    study.tracker.client.create_registered_model(model_name(study.plan.name))
    assert crown(study, 0) == [(1, "champion"), (2, "complete"), (3, "complete")]
    assert crown(study, 1) == [(2, "complete"), (1, "champion"), (3, "complete")]
