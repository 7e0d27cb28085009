import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from samples import TINY, write_photos

import edgekit
from edgekit.data.augment import cut_mixed, maps_in_view, random_views
from edgekit.data.framing import choose_framing
from edgekit.runs.reading import Run
from edgekit.runtime.inputs.labels import LabelledPhoto
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.settings.recipe import AugmentSettings, load_recipe


def test_a_fixed_cameras_frame_is_seen_whole(wide_run, frames):
    recipe = yaml.safe_load((wide_run / "recipe.yaml").read_text())
    assert (recipe["student"]["size"], recipe["data"]["fit"]) == ("80x32", "stretch")
    assert (recipe["augment"]["min_crop"], recipe["augment"]["cutmix"], recipe["losses"]["local"]) == (1, 0, 0)
    assert edgekit.eval(wide_run, frames).top1 == 100
    assert load_recipe(wide_run / "recipe.yaml").preprocessing.shape == (32, 80)


@pytest.mark.parametrize(
    ("target", "precision"), [("onnx", "int8"), ("openvino", "fp32"), ("trt", "fp16"), ("coreml", "fp16")]
)
def test_a_wide_model_exports(wide_run, frames, target, precision, tmp_path):
    bundle = edgekit.export(wide_run, target=target, precision=precision, out=tmp_path / "bundle").bundle
    assert edgekit.eval(bundle, frames).top1 == 100
    assert ", 32, 80, 3]" in (bundle / "README.md").read_text()
    if target == "onnx":
        assert edgekit.bench(bundle, seconds=0.05)[0].p50_ms > 0


def test_a_vit_takes_a_wide_input(frames, tmp_path):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "test_vit.pth")
    overrides = TINY | {"student.model": str(tmp_path / "test_vit.pth"), "train.epochs": 1, "report": True}
    result = edgekit.distill(frames, out=tmp_path / "run", overrides=overrides, size="96x32")
    assert result.size == "96x32" and Run(result.run).preprocessing.shape == (32, 96) and result.report


def framing(folder, sizes, names=("cat", "dog"), one_scene=False, **options):
    photos, random = [], np.random.default_rng(0)
    for number in range(20):
        coarse = np.random.default_rng(0 if one_scene else number).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize(sizes[random.integers(len(sizes))]).save(folder / f"{number}.jpg")
        photos.append(LabelledPhoto(str(folder / f"{number}.jpg"), names[number % 2]))
    chosen, whole = choose_framing(
        photos, Preprocessing(224, margin=0.05), **{"may_refit": True, "shape_step": 32} | options
    )
    return chosen.shape, chosen.fit, chosen.margin, whole


def test_the_photos_choose_the_shape_and_the_fit(tmp_path):
    assert framing(tmp_path, [(96, 32)]) == ((128, 384), "stretch", 0, False)
    assert framing(tmp_path, [(30, 40), (60, 80)]) == ((256, 192), "stretch", 0, False)
    assert framing(tmp_path, [(40, 30), (30, 40)]) == framing(tmp_path, [(40, 40)]) == ((224, 224), "crop", 0.05, False)
    assert framing(tmp_path, [(40, 40)], one_scene=True) == ((224, 224), "stretch", 0, True)
    assert framing(tmp_path, [(40, 30), (30, 40)], names=("OK", "dent")) == ((224, 224), "pad", 0, True)
    assert framing(tmp_path, [(96, 32)], shape_step=None) == ((224, 224), "stretch", 0, False)
    assert framing(tmp_path, [(96, 32)], may_refit=False) == ((128, 384), "crop", 0.05, False)


def test_sizes(tmp_path):
    assert load_recipe(overrides={"student.size": "384 X 128"}).preprocessing.shape == (128, 384)
    assert load_recipe("fast").student.reshape and not load_recipe("fast", {"student.size": 144}).student.reshape
    assert load_recipe(overrides={"data.margin": "0.1"}).data.fit == "crop"
    for wrong in ("384x", "16x128", "wide"):
        with pytest.raises(edgekit.EdgekitError, match="width by height"):
            edgekit.distill(write_photos(tmp_path, 2), size=wrong)


def test_wide_views_keep_their_place_in_the_teachers_maps():
    torch.manual_seed(0)
    down, across = torch.meshgrid(torch.linspace(0, 255, 48), torch.linspace(0, 255, 144), indexing="ij")
    images = torch.stack([down, across, down]).byte().expand(8, -1, -1, -1)
    views = random_views(images, (16, 48), AugmentSettings(min_crop=0.5, flip=True, colour=0))
    assert (maps_in_view(images.float(), views.windows, (16, 48)) - views.images).abs().max() < 5
    whole = random_views(images, (16, 48), AugmentSettings(min_crop=1, flip=False, colour=0))
    assert (whole.windows == torch.eye(2, 3)).all()
    assert all(0 < cut_mixed(images)[1].float().mean() <= 0.5 for _ in range(12))
