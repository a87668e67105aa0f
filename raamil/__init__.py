"""RAA-MIL: patient-level diagnosis from bags of microscope images.

The names in ``__all__`` are the library's stable surface; the submodules' other names are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raamil.ensemble import Ensemble, Prediction
    from raamil.errors import InputError

__version__ = "0.4.0"
__all__ = ["Ensemble", "InputError", "Prediction"]

_HOMES = {
    "Ensemble": "ensemble",
    "InputError": "errors",
    "Prediction": "ensemble",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command's --help does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'raamil' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
