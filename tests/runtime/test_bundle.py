import io
import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image, ImageSequence

import edgekit
from edgekit.runtime.inputs.photos import prepare
from edgekit.runtime.storage.documents import sha256


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"] = {name: sha256(folder / name) for name in manifest["files"]}
    (folder / "manifest.json").write_text(json.dumps(manifest | changes))


def failed_checks(folder):
    result = edgekit.verify(folder)
    assert result.passed == all(check.passed for check in result.checks)
    return " ".join(check.name for check in result.checks if not check.passed)


def test_a_moved_bundle_verifies(bundle_copy, photos):
    assert edgekit.verify(bundle_copy, data=photos / "test").passed


def test_a_wrong_crop_fails_verify(bundle_copy):
    edit_manifest(bundle_copy, preprocessing={"size": 32, "fit": "pad"})
    assert "rotated.jpg: pixels" in failed_checks(bundle_copy)


def test_shuffled_labels_fail_verify(bundle_copy):
    (bundle_copy / "labels.txt").write_text("green\nblue\nred\n")
    with pytest.raises(edgekit.EdgekitError, match=r"labels\.txt"):
        edgekit.verify(bundle_copy)
    edit_manifest(bundle_copy, classes=["green", "blue", "red"])
    assert "classes out of order" in failed_checks(bundle_copy)


def test_swapped_channels_fail_verify(bundle_copy):
    model = onnx.load(bundle_copy / "model.onnx")
    first = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == first)
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight)[:, ::-1], first))
    onnx.save(model, bundle_copy / "model.onnx")
    edit_manifest(bundle_copy)
    assert "embedding" in failed_checks(bundle_copy)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99}, "Upgrade edgekit"),
        ({"model_files": ["../model.onnx"], "files": {"../model.onnx": ""}}, "not one of its files"),
        ({"preprocessing": {"size": "big"}}, "damaged"),
        ({"classes": None}, "damaged"),
    ],
)
def test_a_bad_manifest_is_refused(bundle_copy, changes, message):
    edit_manifest(bundle_copy, **changes)
    with pytest.raises(edgekit.EdgekitError, match=message):
        edgekit.Predictor(bundle_copy)


def test_a_changed_model_is_refused(bundle_copy):
    with (bundle_copy / "model.onnx").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(edgekit.EdgekitError, match=r"model\.onnx is missing, or has changed"):
        edgekit.Predictor(bundle_copy)


def test_the_predictor_takes_files_images_and_arrays(bundle, photos):
    predictor, path = edgekit.Predictor(bundle), photos / "test/red/0.jpg"
    array = np.asarray(Image.open(path))
    answers = predictor.predict([path, Image.open(path), array, photos / "absent.jpg"] * 9)
    assert [answer.label for answer in answers] == ["red", "red", "red", None] * 9
    assert answers[3].to_json().keys() == {"path", "error"}
    assert answers[0].probabilities.sum() == pytest.approx(1)
    assert predictor.predict_one(array[..., ::-1], "bgr").label == "red"
    assert predictor.predict(array[..., ::-1])[0].label == "blue"
    assert predictor.run(prepare(path, predictor.model.preprocessing)[None]).probabilities.argmax() == 2
    with pytest.raises(edgekit.PhotoError, match="32, 32"):
        predictor.run(array[None])
    assert len(predictor.predict(np.stack([array] * 3))) == 3


def test_a_source_that_reuses_its_image_or_file_gets_each_frames_answer(bundle, photos, tmp_path):
    predictor, paths = edgekit.Predictor(bundle, threads=2), sorted(photos.glob("test/*/*.jpg"))
    first, *others = map(Image.open, paths)
    first.save(tmp_path / "all.tiff", save_all=True, append_images=others)

    def one_image():
        canvas = Image.new("RGB", first.size)
        for path in paths:
            canvas.paste(Image.open(path))
            yield canvas

    one_file = (shutil.copy(path, tmp_path / "frame.jpg") for path in paths)
    for frames in (one_image(), one_file, ImageSequence.Iterator(Image.open(tmp_path / "all.tiff"))):
        assert [answer.label for answer in predictor.predict(frames)] == [path.parent.name for path in paths]


def test_a_files_bytes_are_a_photo_and_other_things_get_a_message(bundle, photos):
    predictor, content = edgekit.Predictor(bundle), (photos / "test/red/0.jpg").read_bytes()
    for photo in (content, bytearray(content), io.BytesIO(content)):
        assert [answer.label for answer in predictor.predict(photo)] == ["red"]
    assert "not int" in predictor.predict([7])[0].error
    with pytest.raises(edgekit.PhotoError, match="not NoneType"):
        predictor.predict_one(None)
