"""From ``run``'s options to a study: a new one, or the stored one. All input is checked before anything is stored."""

from dataclasses import replace

from raamil.nn.own_model import keywords_of
from raamil.nn.settings import OwnModel
from search import console
from search.stores.locations import Location, storage_url
from search.stores.tracking import Tracker
from search.study.config import Config, read_config
from search.study.options import Machine, RunOptions
from search.study.own_model_check import read_own_model
from search.study.stored import find_study
from search.tuning.optuna_store import OptunaStudy, open_optuna_study
from search.workflows.new_study import new_study
from search.workflows.opened_study import OpenedStudy
from search.workflows.resumed_study import resumed_study


def set_up(location: Location, name: str, options: RunOptions, machine: Machine) -> tuple[OpenedStudy, OptunaStudy]:
    stored = find_study(Tracker(location), name) if location.has_store else None
    config = _config(options, stored.plan.own_model if stored else None)
    opened = resumed_study(stored, options, config) if stored else new_study(location, name, options, config, machine)
    trials = open_optuna_study(opened.study, storage_url(options.storage))
    opened.study.remember(opened.request)
    opened.decision_options.remember(opened.study)
    console.say(opened.description)
    return opened, trials


def _config(options: RunOptions, stored: OwnModel | None) -> Config:
    typed = read_own_model(options.own_model) if options.own_model else None
    model = typed or stored
    defaults = keywords_of(model) if options.config and model else {}
    config = read_config(options.config, defaults) if options.config else Config()
    if typed is None:
        return config
    named = {name: defaults[name] for name in config.space if name in defaults}
    plain = {name: value if isinstance(value, int | float | str) else None for name, value in named.items()}
    return replace(config, own_model=replace(typed, keywords=plain))
