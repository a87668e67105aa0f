"""The encoders that ``--encoder`` knows by name, as rows. An ``[encoder]`` table in ``--config`` is one more."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveFloat

UNKNOWN_LICENCE = "not stated; ask the weights' publisher"
_CITATIONS = {
    "lunit": "Kang M, et al. Benchmarking self-supervised learning on diverse pathology datasets. CVPR 2023.",
    "dinov2": "Oquab M, et al. DINOv2: learning robust visual features without supervision. arXiv:2304.07193.",
    "uni": "Chen RJ, et al. Towards a general-purpose foundation model for computational pathology. "
    "Nat Med 2024;30:850–862.",
    "virchow2": "Zimmermann E, et al. Virchow2: scaling self-supervised mixed magnification models in pathology. "
    "arXiv:2408.00738.",
    "h-optimus-0": "Saillard C, et al. H-optimus-0. Bioptimus, 2024.",
    "phikon": "Filiot A, et al. Scaling self-supervised learning for histopathology with masked image modeling. "
    "medRxiv 2023.",
    "phikon-v2": "Filiot A, et al. Phikon-v2, a large and public feature extractor for biomarker prediction. "
    "arXiv:2409.09173.",
    "kaiko": "kaiko.ai, Aben N, et al. Towards large-scale training of pathology foundation models. arXiv:2404.15217.",
    "midnight": "Karasikov M, et al. Training state-of-the-art pathology foundation models with orders of magnitude "
    "less data. arXiv:2504.05186.",
    "dinobloom": "Koch V, et al. DinoBloom: a foundation model for generalizable cell embeddings in hematology. "
    "arXiv:2404.05022.",
}
"""By an encoder's name, or by its family's: the part before the first hyphen."""


class EncoderRow(BaseModel):
    """How to build an encoder, feed it and find its weights. The normalisation has no default to be wrong."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = Field(min_length=1)
    architecture: str
    """A timm model, which ``arguments`` can alter. Layers are given by name."""
    arguments: dict[str, JsonValue] = {}
    size: int = Field(default=224, ge=8, le=2048)
    """Side of the input, in pixels."""
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    licence: str = UNKNOWN_LICENCE
    repository: str | None = None
    """On Hugging Face."""
    files: tuple[str, ...] = Field(default=("model.safetensors", "pytorch_model.bin"), min_length=1)
    """The weights are the first of these that the repository has."""

    @property
    def citation(self) -> str:
        """Empty where none is known."""
        return _CITATIONS.get(self.name) or _CITATIONS.get(self.name.partition("-")[0], "")


_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_HALVES = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
_LUNIT = ((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464))
_BIOPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))

_APACHE = "Apache-2.0"
_ACADEMIC = "CC BY-NC-ND 4.0: non-commercial academic use only, and no sharing of the weights"
_NON_COMMERCIAL = "licence: non-commercial use only"
_OWKIN = f"Owkin's {_NON_COMMERCIAL}"

_SCALED = {"init_values": 1e-5}
_AT_224 = {"img_size": 224}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu", **_SCALED}
_UNI2_SHAPE = {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334}
_UNI2 = {**_UNI2_SHAPE, "reg_tokens": 8, "no_embed_class": True, **_SWIGLU}
_VIRCHOW2 = {"mlp_ratio": 5.3375, "reg_tokens": 4, **_SWIGLU}


def _row(
    name: str, architecture: str, repository: str, licence: str, colours: Any = _IMAGENET, **more: Any
) -> EncoderRow:
    more |= {"repository": repository, "licence": licence, "mean": colours[0], "std": colours[1]}
    return EncoderRow(name=name, architecture=architecture, **more)


def _kaiko(variant: str, architecture: str, copy: str | None = None, **more: Any) -> EncoderRow:
    repository = f"1aurent/{copy or architecture}.kaiko_ai_towards_large_pathology_fms"
    licence = f"Kaiko's {_NON_COMMERCIAL}"
    return _row(f"kaiko-{variant}", architecture, repository, licence, _HALVES, **more)


def _dinobloom(scale: str) -> EncoderRow:
    architecture = f"vit_{scale}_patch14_dinov2"
    more = {"arguments": _AT_224, "files": [f"pytorch_model_{scale[0]}.bin"]}
    return _row(f"dinobloom-{scale[0]}", architecture, "MarrLab/DinoBloom", _APACHE, **more)


LUNIT_DINO = _row(
    "lunit-dino",
    "vit_small_patch16_224",
    "1aurent/vit_small_patch16_224.lunit_dino",
    f"Lunit's {_NON_COMMERCIAL}",
    _LUNIT,
)
DINOV2_SMALL = _row(
    "dinov2-small", "vit_small_patch14_dinov2", "facebook/dinov2-small", _APACHE, arguments={"img_size": 196}, size=196
)
_ROWS = [
    LUNIT_DINO,
    DINOV2_SMALL,
    _row("uni", "vit_large_patch16_224", "MahmoodLab/UNI", _ACADEMIC, arguments=_SCALED),
    _row("uni2-h", "vit_giant_patch14_224", "MahmoodLab/UNI2-h", _ACADEMIC, arguments=_UNI2),
    _row("virchow2", "vit_huge_patch14_224", "paige-ai/Virchow2", _ACADEMIC, arguments=_VIRCHOW2),
    _row(
        "h-optimus-0", "vit_giant_patch14_reg4_dinov2", "bioptimus/H-optimus-0", _APACHE, _BIOPTIMUS, arguments=_AT_224
    ),
    _row("phikon", "vit_base_patch16_224", "owkin/phikon", _OWKIN),
    _row("phikon-v2", "vit_large_patch16_224", "owkin/phikon-v2", _OWKIN, arguments=_SCALED),
    _kaiko("vits16", "vit_small_patch16_224"),
    _kaiko("vits8", "vit_small_patch8_224"),
    _kaiko("vitb16", "vit_base_patch16_224"),
    _kaiko("vitb8", "vit_base_patch8_224"),
    _kaiko("vitl14", "vit_large_patch14_reg4_dinov2", "vit_large_patch14_reg4_224", arguments=_AT_224),
    _row("midnight", "vit_giant_patch14_dinov2", "kaiko-ai/midnight", "MIT", _HALVES, arguments=_AT_224),
    *(_dinobloom(scale) for scale in ("small", "base", "large", "giant")),
]
CATALOGUE = {row.name: row for row in _ROWS}


def row_for_repository(name: str) -> EncoderRow | None:
    """The row whose weights a timm name such as ``hf-hub:MahmoodLab/UNI`` points at, in any revision."""
    place = name.split(":")[-1].partition("@")[0].rstrip("/").lower()
    return next((row for row in _ROWS if _is_kept_at(row, place)), None)


def _is_kept_at(row: EncoderRow, place: str) -> bool:
    """timm's ``architecture.tag`` names the same weights under any owner or folder, and after a renaming."""
    repository = str(row.repository).lower()
    copy, _, tag = repository.partition("/")[2].partition(".")
    return place == repository or (bool(tag) and place.endswith((f"{copy}.{tag}", f"{row.architecture}.{tag}")))
