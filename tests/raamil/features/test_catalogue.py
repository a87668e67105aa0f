"""Each row against its publisher's own recipe, on random weights of the published width and a single block."""

import threading
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from pydantic import ValidationError
from timm.layers import SwiGLUPacked

from raamil import InputError
from raamil.features import weights
from raamil.features.catalogue import CATALOGUE, EncoderRow, row_for_repository
from raamil.features.encoder import Encoder, EncoderSpec
from raamil.features.pretrained import describe, load_encoder, require_publishers_normalisation
from tests.cohorts import picture

IMAGE = picture(0, size=(300, 200))
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5,) * 3, (0.5,) * 3
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "init_values": 1e-5}
UNI2 = {"embed_dim": 1536, "num_heads": 24, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
TIMM_RECIPES = {
    "uni": ("vit_large_patch16_224", {"init_values": 1e-5}, IMAGENET),
    "uni2-h": ("vit_giant_patch14_224", UNI2 | SWIGLU, IMAGENET),
    "virchow2": ("vit_huge_patch14_224", {"reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": ""} | SWIGLU, IMAGENET),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", {"img_size": 224, "init_values": 1e-5}, OPTIMUS),
    "kaiko-vits16": ("vit_small_patch16_224", {}, HALVES),
    "kaiko-vits8": ("vit_small_patch8_224", {}, HALVES),
    "kaiko-vitb16": ("vit_base_patch16_224", {}, HALVES),
    "kaiko-vitb8": ("vit_base_patch8_224", {}, HALVES),
    "kaiko-vitl14": ("vit_large_patch14_reg4_dinov2", {"img_size": 518}, HALVES),
}
DINOBLOOM = {"dinobloom-s": "small", "dinobloom-b": "base", "dinobloom-l": "large", "dinobloom-g": "giant"}
LARGE = {"hidden_size": 1024, "num_attention_heads": 16}
GIANT = {"hidden_size": 1536, "num_attention_heads": 24, "use_swiglu_ffn": True}
TRANSFORMERS_RECIPES = {
    "phikon": ("ViT", {"layer_norm_eps": 1e-6}, IMAGENET),
    "phikon-v2": ("Dinov2", LARGE | {"image_size": 224, "patch_size": 16}, IMAGENET),
    "midnight": ("Dinov2", GIANT | {"image_size": 518, "patch_size": 14}, HALVES),
}


def one_block(name):
    return CATALOGUE[name].model_copy(update={"arguments": CATALOGUE[name].arguments | {"depth": 1}})


def scrambled(model):
    """Layer scales start near zero, which would hide a wrong block."""
    torch.manual_seed(0)
    for tensor in model.eval().requires_grad_(False).parameters():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    return model


def assert_same_tokens(encoder, normalisation, their_tokens):
    assert (encoder.spec.size, encoder.spec.mean, encoder.spec.std) == ((224, 224), *normalisation)
    (rows, columns), _ = encoder.shape(None)
    patches = their_tokens(encoder.pixels(IMAGE))[0, -rows * columns :]
    torch.testing.assert_close(encoder.encode(IMAGE).float(), patches, rtol=2e-3, atol=2e-3)


def test_every_row_has_a_recipe():
    assert set(CATALOGUE) == {"lunit-dino", "dinov2-small", *TIMM_RECIPES, *DINOBLOOM, *TRANSFORMERS_RECIPES}


@pytest.mark.parametrize("name", TIMM_RECIPES)
def test_weights_in_timms_form(tmp_path, name):
    architecture, arguments, normalisation = TIMM_RECIPES[name]
    theirs = scrambled(timm.create_model(architecture, num_classes=0, depth=1, dynamic_img_size=True, **arguments))
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    encoder = load_encoder(one_block(name), tmp_path / "pytorch_model.bin")
    assert_same_tokens(encoder, normalisation, theirs.forward_features)
    if name == "virchow2":  # Its layers are classes, which a registered model must rebuild from JSON.
        encoder.save(tmp_path)
        assert torch.equal(Encoder.load(tmp_path).encode(IMAGE), encoder.encode(IMAGE))


@pytest.mark.parametrize("name", DINOBLOOM)
def test_weights_in_dinov2s_training_form(tmp_path, name):
    theirs = scrambled(timm.create_model(f"vit_{DINOBLOOM[name]}_patch14_dinov2", depth=1, img_size=224))
    state = theirs.state_dict() | {"mask_token": torch.zeros(1, theirs.embed_dim)}
    if name == "dinobloom-g":
        state = {key.replace("fc1", "w12").replace("fc2", "w3"): tensor for key, tensor in state.items()}
    teacher = {f"backbone.{key}": tensor for key, tensor in state.items()} | {"dino_head.mlp.0.bias": torch.zeros(3)}
    torch.save({"teacher": teacher}, tmp_path / "DinoBloom.pth")
    assert_same_tokens(load_encoder(one_block(name), tmp_path / "DinoBloom.pth"), IMAGENET, theirs.forward_features)


@pytest.mark.parametrize("name", TRANSFORMERS_RECIPES)
def test_weights_in_transformers_form(tmp_path, name):
    import transformers

    family, arguments, normalisation = TRANSFORMERS_RECIPES[name]
    config = getattr(transformers, f"{family}Config")(num_hidden_layers=1, **arguments)
    theirs = scrambled(getattr(transformers, f"{family}Model")(config))
    theirs.save_pretrained(tmp_path)
    encoder = load_encoder(one_block(name), tmp_path / "model.safetensors")
    assert_same_tokens(encoder, normalisation, lambda pixels: theirs(pixels).last_hidden_state)


@pytest.fixture
def small_weights(tmp_path):
    torch.save(timm.create_model("vit_small_patch16_224", depth=1).state_dict(), tmp_path / "mine.pt")
    return tmp_path / "mine.pt"


def test_own_weights_are_not_passed_off_as_the_publishers(small_weights):
    spec = load_encoder(one_block("lunit-dino"), small_weights).spec
    assert spec.name == "vit_small_patch16_224 with the weights in mine.pt"
    assert spec.licence.startswith("not stated")
    assert "224 x 224 px, with mean (0.703, 0.536, 0.661) and standard deviation (0.217, 0.261, 0.207)" in describe(
        spec
    )


KAIKO = "kaiko_ai_towards_large_pathology_fms"


def with_imagenets_normalisation(name):
    return EncoderSpec(name, "vit_large_patch14_reg4_dinov2", {}, (224, 224), *IMAGENET, "")


@pytest.mark.parametrize(
    "name",
    [
        f"hf-hub:1aurent/vit_large_patch14_reg4_224.{KAIKO}",
        f"hf-hub:1aurent/vit_large_patch14_reg4_dinov2.{KAIKO}",
        f"hf_hub:1aurent/vit_large_patch14_reg4_dinov2.{KAIKO}@main",
        f"hf-hub:a-mirror/vit_large_patch14_reg4_224.{KAIKO}",
        f"local-dir:vit_large_patch14_reg4_dinov2.{KAIKO}",
    ],
)
def test_known_weights_need_their_publishers_normalisation_under_any_name(name):
    spec = with_imagenets_normalisation(name)
    with pytest.raises(InputError, match=r"not its publisher's\. Use --encoder kaiko-vitl14"):
        require_publishers_normalisation(spec)
    require_publishers_normalisation(replace(spec, mean=(0.5,) * 3, std=(0.5,) * 3))


@pytest.mark.parametrize(
    "name", ["vit_large_patch14_reg4_dinov2.lvd142m", "hf-hub:timm/vit_small_patch16_224.dino", "local-dir:midnight"]
)
def test_other_weights_of_a_like_name_are_not_taken_for_known_ones(name):
    assert row_for_repository(name) is None


def test_another_patch_size_is_refused_and_not_resampled(small_weights):
    with pytest.raises(InputError, match=r"mine\.pt does not fit"):
        load_encoder(one_block("kaiko-vits8"), small_weights)


def hub_with(monkeypatch, files, refusal):
    def hf_hub_download(repository, file, local_files_only=False):
        if local_files_only:
            raise LocalEntryNotFoundError(file)
        if file not in files:
            raise refusal(file, response=SimpleNamespace(status_code=403, headers={}, request=None))
        return files[file]

    monkeypatch.setattr("raamil.features.weights.hf_hub_download", hf_hub_download)


def test_a_repository_without_safetensors_loads_under_its_own_name(monkeypatch, small_weights):
    hub_with(monkeypatch, {"pytorch_model.bin": small_weights}, RemoteEntryNotFoundError)
    spec = load_encoder(one_block("lunit-dino")).spec
    assert (spec.name, spec.licence) == ("lunit-dino", "Lunit's licence: non-commercial use only")


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    hub_with(monkeypatch, {}, GatedRepoError)
    with pytest.raises(InputError, match=r"access at https://huggingface.co/MahmoodLab/UNI2-h.*hf auth login"):
        load_encoder("UNI2-h")


def test_a_token_that_may_not_read_gated_weights_is_named_and_not_the_connection(monkeypatch, tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(403)
            self.send_header("X-Error-Message", "Enable access to public gated repositories in your token settings.")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = partial(weights.hf_hub_download, endpoint=f"http://127.0.0.1:{hub.server_port}", cache_dir=tmp_path)
        monkeypatch.setattr(weights, "hf_hub_download", own)
        with pytest.raises(InputError, match=r"refuses the weights of .* to your token") as refusal:
            load_encoder("UNI2-h")
        hub.shutdown()
    assert "connection" not in str(refusal.value)


def test_a_table_must_state_its_normalisation_and_its_weights():
    with pytest.raises(ValidationError, match="mean"):
        EncoderRow(name="mine", architecture="resnet18")
    with pytest.raises(InputError, match="has no weights"):
        load_encoder(EncoderRow(name="mine", architecture="resnet18", mean=(0, 0, 0), std=(1, 1, 1)))
