"""Reading the module that ``--model FILE.py:CLASS`` names, and trying it before any work is spent on it."""

import ast
import io
import sys
import tokenize
from importlib.metadata import packages_distributions
from pathlib import Path

import safetensors.torch
import torch

from raamil.errors import InputError
from raamil.nn import own_model
from raamil.nn.bag import all_cells
from raamil.nn.own_model import OwnNetwork, blamed_on, class_of
from raamil.nn.settings import OwnModel, TrainingSettings

MOST_BYTES = 1_000_000


def read_own_model(flag: str) -> OwnModel:
    file, _, name = flag.rpartition(":")
    try:
        with Path(file).expanduser().open("rb") as opened:
            content = opened.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{file} is over {MOST_BYTES:,} bytes. Give --model a file with the module's code alone.")
        source = io.TextIOWrapper(io.BytesIO(content), tokenize.detect_encoding(io.BytesIO(content).readline)[0]).read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"{file} cannot be read ({error}). Check --model FILE.py:CLASS.") from None
    module = OwnModel(Path(file).name, name, source)
    _require_installed_imports(module)
    class_of(module)
    return module


def _require_installed_imports(module: OwnModel) -> None:
    """Only this one file is stored with the model, which must work where neither its neighbours nor raamil are."""
    with blamed_on(module):
        tree = ast.parse(module.source, own_model.file_name(module.source))
    known = {*sys.stdlib_module_names, *packages_distributions()} - {"raamil", "search"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported = [each.name for each in node.names]
            if isinstance(node, ast.ImportFrom):
                imported = ["." * node.level + (node.module or "")]
            if unknown := [name for name in imported if name.partition(".")[0] not in known]:
                raise InputError(
                    f"{module.file}, line {node.lineno}: {unknown[0]} would be missing where the model is served, "
                    "as only this file and installed packages other than raamil go with it. "
                    "Install it, or copy its code in."
                )


def try_own_model(settings: TrainingSettings, width: int, classes: int) -> None:
    """On made-up bags of one token, of one source and of two: a training step, and a prediction from a checkpoint."""
    module = settings.own_model
    assert module is not None
    with torch.random.fork_rng(devices=[]):
        network, again = (OwnNetwork(settings, width=width, classes=classes) for _ in range(2))
        for grids in ([(5, 7), (3, 2)], [(4, 4)], [(1, 1)]):
            by_source = [torch.nn.functional.pad(all_cells(grid), (1, 0), value=n) for n, grid in enumerate(grids)]
            places = torch.cat(by_source)
            bag = (torch.randn(1, len(places), width), places)
            logits = network.train()(*bag)
            with blamed_on(module, "forward"):
                if not (logits.requires_grad and logits.isfinite().all()):
                    raise ValueError("the logits must be finite, and depend on the module's parameters")
                logits.sum().backward()
                state = {name: tensor.clone().contiguous() for name, tensor in network.state_dict().items()}
                again.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
                if not torch.allclose(network.eval()(*bag), again.eval()(*bag), atol=1e-5):
                    raise ValueError(
                        "a copy with the same state_dict gives other logits: make each tensor that it keeps a "
                        "parameter or a buffer, and use chance only in training"
                    )
