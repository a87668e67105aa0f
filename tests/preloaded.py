"""What the fork server does once, so that no command has to. Nothing here may start a thread or open a store."""

import gc
import io
from importlib import import_module

import numpy as np
from matplotlib.figure import Figure
from sqlalchemy.orm import configure_mappers

from raamil.training import token_kernels
from search.models.shipped_code import requirements

MODULES = """
    search.workflows.run_study search.workflows.predict_patients search.workflows.check_cohort
    raamil.features.pretrained raamil.training.trainer tests.processes
    timm h5py scipy.ndimage sklearn.linear_model sklearn.model_selection sklearn.tree
    sqlalchemy.dialects.sqlite mlflow.store.model_registry.sqlalchemy_store optuna.storages._rdb.models
"""

for name in MODULES.split():
    import_module(name)
configure_mappers()
requirements("")
token_kernels.quick_exp(np.float32(0))  # Numba sets itself up at the first call.
Figure().add_subplot().figure.savefig(io.BytesIO(), format="svg")
gc.freeze()  # A command's collections would else copy every page of the server's.
