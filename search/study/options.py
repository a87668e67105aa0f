"""Every command's options. Each is a flag, and with underscores a keyword of the Python API.

``--help`` imports this module, so it imports nothing heavy.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from raamil.errors import InputError
from raamil.nn.settings import MODELS, OWN, SETTINGS, bounded
from search.command_text import flag
from search.study.declaration import REQUIRED, Options, option, switch
from search.study.presets import PAPER, PRESETS

if TYPE_CHECKING:
    from raamil.cohort.patients import Reading
    from raamil.features.view import View

DEFAULT_TRIALS = 50
MOST_TRIALS = 100_000
MOST_WORKERS = 256
MOST_OUTER_FOLDS = 100
_ABOUT_LAYOUTS = ("labels", "id_column", "label_column", "id_pattern")
_ABOUT_PIXELS = ("encoder", "weights", "tile", "mpp", "slide_mpp", "layer", "stain")


def _setting(name: str, metavar: str | None = "N", **limits: Any) -> Any:
    """A training setting that has a flag as well as its key in ``--config``."""
    setting = SETTINGS[name]
    meaning = f"{setting.metadata['meaning']} (default: {setting.default})"
    return option(meaning, metavar, rule=partial(bounded, name), by_content=True, **limits)


def _device() -> Any:
    return option("auto: CUDA if present, else the CPU", default="auto", choices=("auto", "cpu", "cuda", "mps"))


def _microns(help: str, **limits: Any) -> Any:
    return option(help, "MICRONS", least=0.05, most=20, **limits)


def _max_tiles() -> Any:
    return option("use at most this many tiles of a patient", "N", least=1)


def _study() -> Any:
    return option("the study's name", "NAME", default=REQUIRED)


def _model(value: str) -> str:
    if value not in MODELS and not re.fullmatch(r".+\.py:\w+", value):
        raise InputError(f'--model must be one of {", ".join(MODELS)}, or FILE.py:CLASS, not "{value}".')
    return value


def _survival(words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words) != 2 or not re.fullmatch(r"[^=]+=.*\S.*", words[1]):
        raise InputError(
            "--survival takes the time's column, and then the status's column with the value that is the event, "
            "as in: --survival os_days vital_status=Dead. Tables disagree on that value, so it is never guessed."
        )
    return words


def _share(value: float) -> float:
    if not 0 < value < 1:
        raise InputError(f"--sensitivity must be between 0 and 1, such as 0.9 for 90%, not {value:g}.")
    return value


@dataclass(frozen=True, kw_only=True)
class _SlideOptions(Options):
    """Both a way of reading a cohort and a part of a study's view."""

    slide_mpp: float | None = _microns("the microns a pixel of slides that do not state theirs", shapes_model=False)


@dataclass(frozen=True, kw_only=True)
class CohortOptions(_SlideOptions):
    """How to read a cohort. But for the folders, each of these is the field of that name in ``Reading``."""

    data: tuple[Path, ...] | None = option("the cohort's folder; several are pooled", "DIR")
    features: tuple[Path, ...] | None = option("in place of --data: CLAM's, TRIDENT's or STAMP's features", "DIR")
    manifest: Path | None = option("in place of --data: a table of every file, as check --out writes it", "FILE")
    labels: Path | None = option("the CSV, TSV, Excel or ODS table (default: labels.* in the folder)", "FILE")
    encoding: str | None = option("the table's text encoding, such as cp1250 (default: Unicode, or a guess)", "NAME")
    id_column: str | None = option("the table's patient column, where its name is unusual", "NAME")
    label_column: str | None = option("the table's diagnosis column, likewise", "NAME")
    id_pattern: str | None = option("take the patient from each file's name: the regex's first group", "REGEX")
    keep_labels: tuple[str, ...] | None = option("labels such as 99 that are classes, and no missing values", "LABEL")
    missing_labels: tuple[str, ...] | None = option("labels such as 99 that mean no diagnosis", "LABEL")
    survival: tuple[str, ...] | None = option(
        "predict survival: the time's column, and the status that is the event", "TIME COLUMN=VALUE", rule=_survival
    )
    continuous: str | None = option("predict this column's value, such as a biomarker's", "COLUMN")

    @property
    def folders(self) -> tuple[Path, ...]:
        return self.features or self.data or ()

    @property
    def cohort_name(self) -> str | None:
        return cohort_name(self.folders, self.manifest)

    def given_for_cohort(self) -> dict[str, Any]:
        """As fields of ``Reading``."""
        given = {name: value for name, value in self.given().items() if name in CohortOptions.declared()}
        if len(places := [flag(name) for name in ("data", "features", "manifest") if name in given]) > 1:
            raise InputError(
                f"{places[1]} takes the place of the cohort's folder. Give only one of {' and '.join(places)}."
            )
        if self.manifest:
            from raamil.cohort.manifest_file import lists_features

            if needless := [name for name in _ABOUT_LAYOUTS if name in given]:
                raise InputError(
                    f"--manifest is read as it is, so {flag(needless[0])} has nothing to do. Leave it out."
                )
            features = lists_features(self.manifest, self.encoding)
            return given | {"data": self.manifest.parent, "further_folders": (), "features": features}
        if self.folders:
            given |= {"data": self.folders[0], "further_folders": self.folders[1:], "manifest": None}
        return given | ({"features": True} if self.features else {})

    def reading(self) -> "Reading | None":
        """``None`` if no cohort is named."""
        from raamil.cohort.patients import Reading

        given = self.given_for_cohort()
        if given and "data" not in given:
            raise InputError(f"{flag(next(iter(given)))} says how to read a cohort. Give --data too.")
        return Reading(**given) if given else None

    def required_reading(self) -> "Reading":
        if reading := self.reading():
            return reading
        raise InputError("The cohort's folder is needed: give it with --data, --features or --manifest.")


def options_of(reading: "Reading") -> dict[str, Any]:
    """The options that name this cohort."""
    options = {name: value for name, value in vars(reading).items() if name in CohortOptions.declared()}
    if reading.manifest:
        return options | dict.fromkeys(("data", "features", *_ABOUT_LAYOUTS))
    return options | {"data": None, "features": None} | {"features" if reading.features else "data": reading.folders}


def cohort_name(folders: Sequence[Path], manifest: Path | None) -> str | None:
    """The folders' names as typed, or the manifest's name. One called "manifest" takes its folder's name."""
    if manifest:
        folders = [manifest.parent if manifest.stem == "manifest" else manifest.with_suffix("")]
    names = (Path(os.path.normpath(folder.absolute())).name for folder in folders)
    return "-and-".join(names) if folders else None


@dataclass(frozen=True, kw_only=True)
class InputOptions(_SlideOptions):
    """The part of ``StudyOptions`` that ``check`` takes too: the tiles, the split, the marks and the covariates."""

    tile: int | None = option(
        "cut images into tiles of this side (default: none; for slides, the encoder's)", "PIXELS", least=8, most=8192
    )
    mpp: float | None = _microns("read slides at this many microns a pixel (default: 0.5)")
    max_tiles: int | None = _max_tiles()
    split_seed: int = option(
        "seeds the hold-out and the folds (default: 0)", "N", default=0, least=0, shapes_model=False
    )
    folds_by: str | None = option(
        "keep patients who share this column's value, such as a site, in one fold and side",
        "COLUMN",
        shapes_model=False,
    )
    holdout_where: tuple[str, ...] = option(
        "hold out the patients with these values", "COLUMN=VALUE", default=(), shapes_model=False
    )
    ignore_split: bool = switch(
        "pool the folders or the column that state a split, and draw a new one", shapes_model=False
    )
    different_people: bool = switch(
        "the ids and outcomes only happen to be exactly those of an earlier study", shapes_model=False
    )
    annotations: tuple[Path, ...] | None = option(
        "marked cells: tables, or folders of QuPath's GeoJSON; the latest last", "FILE|DIR", by_content=True
    )
    abnormal_cells: tuple[str, ...] = option(
        "the classes of marked cells that are abnormal", "CLASS", default=(), by_content=True
    )
    normal_cells: tuple[str, ...] = option(
        "the classes of marked cells that are normal", "CLASS", default=(), by_content=True
    )
    covariates: tuple[str, ...] = option(
        "clinical columns of the table, to use beside the images", "COLUMN", default=()
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("normal_cells", "abnormal_cells"):
            if name in self.given() and not self.annotations:
                raise InputError(f"{flag(name)} names classes of marked cells. Give --annotations too.")

    def view(self) -> "View":
        from raamil.features.view import View

        return View(self.tile, self.mpp, self.slide_mpp, self.max_tiles)


@dataclass(frozen=True, kw_only=True)
class StudyOptions(InputOptions):
    """The flags that define a study, which stores them with their defaults filled in.

    A field needs no other code to be stored, logged, inherited by a resume that leaves it out, refused in a resume that
    changes it, and kept in the command that is then offered for a new study.
    """

    preset: str = option(
        "paper (default), or auto: a scouted scale, a detector of rare cells and a blend",
        default=PAPER,
        choices=tuple(PRESETS),
    )
    stain: str | None = option("map every image to the development patients' stain", choices=("reinhard", "macenko"))
    config: Path | None = option("settings to fix or to search", "FILE.toml", by_content=True)
    seed: int = option("seeds the sampler and the training (default: 0)", "N", default=0, least=0, shapes_model=False)
    objective: str = option("what the search maximises (default: f1, weighted)", default="f1", choices=("f1", "auc"))
    model: str | None = option(
        "raa (default), vanilla, or a torch module of your own", "FILE.py:CLASS", rule=_model, by_content=True
    )
    max_epochs: int | None = _setting("max_epochs")
    patience: int | None = _setting("patience")
    no_prune: bool = switch("train all five folds of every trial", shapes_model=False)

    @property
    def own_model(self) -> str | None:
        return None if self.model in MODELS else self.model


@dataclass(frozen=True, kw_only=True)
class Machine(Options):
    """Where and how long one command works. None of these is a part of the study."""

    workers: int | None = option(
        "folds trained at once (default: up to one a core or GPU)", "N", least=1, most=MOST_WORKERS
    )
    device: str = _device()
    timeout: float | None = option("start no trial after searching this long", "SECONDS", least=0)
    cluster: str | None = option("train the folds on this Dask scheduler's workers", "ADDRESS")
    encode_on_cluster: bool = switch("have those workers read and encode the images too, from the same paths")
    storage: str | None = option("Optuna's database (default: optuna.db)", "URL")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encode_on_cluster and not self.cluster:
            raise InputError("--encode-on-cluster needs the scheduler's address. Give --cluster too.")

    @property
    def encoding_cluster(self) -> str | None:
        return self.cluster if self.encode_on_cluster else None

    @property
    def is_this_processor(self) -> bool:
        from raamil.devices import choose_device

        return not self.cluster and choose_device(self.device).type == "cpu"

    @property
    def own_device(self) -> str:
        """The driver's device. On a cluster, ``device`` is that of the workers, and the driver may lack it."""
        if self.encoding_cluster:
            return "cpu"  # The workers are sent its encoder, and one with no GPU cannot receive CUDA tensors.
        return "auto" if self.cluster and self.device != "cpu" else self.device


@dataclass(frozen=True, kw_only=True)
class RunOptions(Machine, StudyOptions, CohortOptions):
    """What is left out is taken from the stored study, and for a new one from the default in its help."""

    GROUPS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("what most studies need", "data trials preset study encoder no_holdout"),
        ("in place of a diagnosis", "survival horizons continuous"),
        ("referral, grades and subgroups", "positive sensitivity class_order subgroups"),
        ("marked cells and clinical variables", "annotations abnormal_cells normal_cells covariates"),
        ("the split", "holdout_where folds_by ignore_split split_seed different_people"),
        ("from images to features", "tile mpp max_tiles stain layer weights"),
        ("the search", "objective model config max_epochs patience seed no_prune timeout"),
        ("machines", "workers device cluster encode_on_cluster storage"),
    )

    trials: int | None = option(
        f"the study's total (default: {DEFAULT_TRIALS}; auto ends once they stop gaining)",
        "N",
        least=1,
        most=MOST_TRIALS,
    )
    study: str | None = option("the study's name (default: the cohort's folder's, or demo)", "NAME")
    encoder: str | None = option("lunit-dino (default with --data), dinov2-small, uni, ..., or a timm model", "NAME")
    weights: Path | None = option("the encoder's weights, in place of a download", "FILE")
    layer: int | None = option("take tokens from this layer of the encoder (default: its last)", "N", least=1)
    subgroups: tuple[str, ...] | None = option("give figures for each value of these columns", "COLUMN")
    class_order: tuple[str, ...] | None = option("the classes as grades, from the mildest to the worst", "CLASS")
    positive: tuple[str, ...] | None = option("the classes that must be referred", "CLASS")
    sensitivity: float | None = option("the share of those to refer, such as 0.9", "SHARE", rule=_share)
    horizons: tuple[float, ...] | None = option("with --survival: predict survival at these times", "TIME", least=0)
    no_holdout: bool = switch("leave the hold-out closed, in this and every later run")

    def __post_init__(self) -> None:
        super().__post_init__()
        needless = [name for name in _ABOUT_PIXELS if name in self.given()]
        if needless and self.given_for_cohort().get("features"):
            raise InputError(f"{flag(needless[0])} is for pixels, and --features are encoded already. Leave it out.")

    def given_settings(self) -> dict[str, Any]:
        given = {name: value for name, value in self.given().items() if name in SETTINGS}
        return given | ({"model": OWN} if self.own_model else {})

    def study_options(self) -> StudyOptions:
        return StudyOptions(**{name: getattr(self, name) for name in StudyOptions.declared()})


@dataclass(frozen=True, kw_only=True)
class CrossvalOptions(RunOptions):
    GROUPS = (("the outer folds and the results", "outer_folds splits out"), *RunOptions.GROUPS)

    outer_folds: int | None = option("how many (default: 5)", "N", least=2, most=MOST_OUTER_FOLDS)
    splits: tuple[Path, ...] | None = option("CLAM's split files, or tables with a column for each fold", "FILE")
    out: Path | None = option("write the predictions, the folds' figures, the report and its bundle here", "DIR")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.splits and self.outer_folds:
            raise InputError("--splits states the outer folds, so --outer-folds has nothing to do. Leave it out.")
        if self.timeout is not None:
            raise InputError("--timeout would leave the outer folds with unlike searches. Bound them with --trials.")
        for name in self.given().keys() & {"no_holdout", "holdout_where"}:
            raise InputError(f"A cross-validation tests everyone, and has no hold-out. Leave {flag(name)} out.")

    def run_keywords(self) -> dict[str, Any]:
        """Those that make one model by the same recipe."""
        return {name: value for name, value in self.given().items() if name in RunOptions.declared().keys() - {"study"}}


@dataclass(frozen=True, kw_only=True)
class CheckOptions(InputOptions, CohortOptions):
    out: Path | None = option(
        "write the manifest here: a row for each file, to correct and give as --manifest", "FILE.csv"
    )
    overviews: Path | None = option("draw each slide here, with the tiles that a study would use", "DIR")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(CohortOptions):
    model: str = option(
        "such as models:/raamil-demo@champion, or an exported folder", "MODEL_URI", default=REQUIRED, positional=True
    )
    data: tuple[Path, ...] | None = option(
        "one patient's folder, a folder of patients, or a cohort", "PATH", positional=True
    )
    out: Path | None = option("default: standard output", "FILE.csv")
    heatmaps: Path | None = option("write maps of the evidence, and the regions, here", "DIR")
    qupath: Path | None = option("write the regions here, as GeoJSON for QuPath", "DIR")
    regions: int = option("how many regions to show of each patient (default: 5)", "N", default=5, least=1, most=100)
    review: Path | None = option("write a page for a pathologist, with the most urgent first", "FILE.html")
    typical_cells: bool = switch("show development patients' cells on that page too, for comparison")
    mpp: float | None = _microns("for slides, where the model was trained on tiled images: those images' pixel size")
    max_tiles: int | None = _max_tiles()
    one_patient: bool = switch("PATH's subfolders are one patient's slides, and not patients")
    cluster: str | None = option("read and encode on this Dask scheduler's workers, from the same paths", "ADDRESS")
    device: str = _device()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.typical_cells and not self.review:
            raise InputError("--typical-cells are shown on the review page. Give --review too.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(CohortOptions):
    study: str = _study()
    data: tuple[Path, ...] | None = option("an external cohort, in place of the hold-out", "DIR")
    relabel: Path | None = option("a table of corrected labels, to score a look's stored predictions against", "FILE")
    again: bool = switch("score patients who were scored before")
    different_people: bool = switch("the external cohort's ids only happen to be those of the study's patients")
    device: str = _device()
    storage: str | None = option("the study's PostgreSQL database, to lock it across machines", "URL")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    study: str = _study()
    out: Path = option("a new or empty folder", "DIR", default=REQUIRED)


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    study: str = _study()
    out: Path | None = option("default: report-NAME.html", "FILE.html")
    bundle: Path | None = option("a new or empty folder, for each figure and table and a methods paragraph", "DIR")


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Options):
    studies: tuple[str, ...] = option("two or more studies' names", "STUDY", default=REQUIRED, positional=True)


@dataclass(frozen=True, kw_only=True)
class ExampleOptions(Options):
    folder: Path = option("a new or empty folder", "DIR", default=REQUIRED, positional=True)


@dataclass(frozen=True, kw_only=True)
class UiOptions(Options):
    study: str | None = option("the study whose links to print (default: the latest)", "NAME")
    port: int | None = option("default: 5000, or MLFLOW_PORT", "N", least=1, most=65535)


@dataclass(frozen=True, kw_only=True)
class CleanOptions(Options):
    delete: bool = switch("delete the entries. A study computes again those that it needs")
