from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from raamil import InputError
from raamil.features.encoder import BATCH, Encoder, EncoderSpec
from raamil.features.pretrained import load_encoder
from raamil.images.positions import Frame
from raamil.sources.tiles import Tiles
from tests.cohorts import picture

IMAGE = picture(0, size=(300, 200))


def test_dinov2_tokens_match_transformers():
    from transformers import Dinov2Model

    encoder = load_encoder("dinov2-small")
    with torch.no_grad():
        theirs = Dinov2Model.from_pretrained("facebook/dinov2-small")(encoder.pixels(IMAGE)).last_hidden_state[0, 1:]
    assert encoder.shape(None) == ((14, 14), 384)
    torch.testing.assert_close(encoder.encode(IMAGE).float(), theirs, rtol=1e-3, atol=1e-3)


def test_a_bag_in_batches_gives_each_images_own_tokens(tiny):
    encoder, images = load_encoder(tiny), [picture(seed, size=(40 + seed, 50)) for seed in range(BATCH["cpu"] + 3)]
    tiles = Tiles(Frame((4, 4)), np.zeros((len(images), 2)), images)
    batched = torch.cat([tokens for (tokens,) in encoder.tokens(tiles, [([None], (4, 4))])])
    torch.testing.assert_close(list(batched), [encoder.encode(image) for image in images])


def test_lunits_file_format_loads_with_lunits_preprocessing(tmp_path):
    model = timm.create_model("vit_small_patch16_224", num_classes=0).eval()
    torch.save(model.state_dict(), tmp_path / "dino_vit_small_patch16_ep200.torch")
    encoder = load_encoder("lunit-dino", tmp_path / "dino_vit_small_patch16_ep200.torch")
    pixels = encoder.pixels(IMAGE)
    white = encoder.pixels(IMAGE.point(lambda _: 255))[0, :, 0, 0]
    assert white.tolist() == pytest.approx([0.29677011 / 0.21716536, 0.46393513 / 0.26081574, 0.33903369 / 0.20723464])
    torch.testing.assert_close(
        encoder.encode(IMAGE).float(), model.forward_features(pixels)[0, 1:], rtol=1e-3, atol=1e-3
    )
    assert "non-commercial" in encoder.spec.licence


def test_a_convolutional_map_is_a_grid_and_survives_saving(tmp_path):
    encoder = load_encoder("resnet18.a1_in1k")
    assert (*encoder.shape(None), encoder.spec.licence) == ((7, 7), 512, "apache-2.0")
    tokens = encoder.encode(IMAGE)
    assert torch.equal(tokens[9], encoder.model.forward_features(encoder.pixels(IMAGE))[0, :, 1, 2].half())
    encoder.save(tmp_path)
    assert torch.equal(Encoder.load(tmp_path).encode(IMAGE), tokens)
    assert Encoder.load(tmp_path).fingerprint == encoder.fingerprint


@pytest.mark.parametrize(
    ("name", "grid"), [("vit_wee_patch16_reg1_gap_256", (16, 16)), ("swin_tiny_patch4_window7_224", (7, 7))]
)
def test_register_tokens_are_dropped_and_channels_last_maps_are_read(tmp_path, name, grid):
    save_file(timm.create_model(name).state_dict(), tmp_path / "weights")
    assert load_encoder(name, tmp_path / "weights").shape(None)[0] == grid


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_weights_file_cannot_run_code(tmp_path, tiny):
    torch.save({"cls_token": RunsCode(tmp_path / "ran")}, tmp_path / "weights.pt")
    with pytest.raises(InputError, match="runs no code"):
        load_encoder(tiny, tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()


def test_nothing_falls_back_to_other_weights(tmp_path, tiny):
    with pytest.raises(InputError, match=r"(?s)no_such_model.*--weights.*dinov2-small"):
        load_encoder("no_such_model")
    with pytest.raises(InputError, match=r"missing\.pt"):
        load_encoder(tiny, tmp_path / "missing.pt")
    save_file({"cls_token": torch.zeros(1, 1, 16)}, tmp_path / "part.safetensors")
    with pytest.raises(InputError, match="does not fit"):
        load_encoder(tiny, tmp_path / "part.safetensors")


def test_a_mobilenet_gives_an_early_layer_and_names_one_that_it_lacks():
    spec = EncoderSpec("lcnet", "lcnet_035", {}, (64, 64), (0, 0, 0), (1, 1, 1), "")
    encoder, pixels = Encoder(spec, spec.build()), torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(encoder.grids(pixels, [3])[0], encoder.grids(pixels, [3, None])[0])
    with pytest.raises(InputError, match=r"has no layer 6.*1 to 5"):
        encoder.shape(6)
