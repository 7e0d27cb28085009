import csv
import json

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import COLOURS, command

import edgekit
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.answer_table import tabulated
from edgekit.runtime.inputs.cells import as_cell, from_cell
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.inputs.video import frames
from edgekit.runtime.prediction import Prediction


def test_top_lists_the_likeliest_classes(bundle, photos):
    (answer,) = map(
        json.loads, command("predict", bundle, photos / "test/red/0.jpg", "--top", 5, "--json").stdout.splitlines()
    )
    confidences = [each["confidence"] for each in answer["top"]]
    assert answer["top"][0] == {"label": "red", "confidence": answer["confidence"]}
    assert confidences == sorted(confidences, reverse=True) and sum(confidences) == pytest.approx(1, abs=1e-4)


def test_a_table_keeps_names_as_text_and_reads_back_as_labels(photos, tmp_path):
    names = ["=1+1", "@home", "007", "1-2", "MARCH1", "1e5", "true", "NA", "'=x", 'a,"b"', "3 Musketeers", "麻雀"]
    files = sorted(map(str, photos.glob("test/*/*.jpg")))[: len(names)]
    answers = [Prediction(file, name, 0.5) for file, name in zip(files, names, strict=True)]
    table = tmp_path / "deep/answers.csv"
    list(tabulated([Prediction("gone.jpg", error="not there"), *answers], table, force=False))
    cells = [row["label"] for row in csv.DictReader(table.read_text("utf-8-sig").splitlines())][1:]
    assert cells == [f"'{name}" for name in names[:9]] + names[9:]
    read = find_splits(table)["all"].labelled.photos
    assert {str((tmp_path / photo.path).resolve()): photo.label for photo in read} == dict(
        zip(files, names, strict=True)
    )
    with pytest.raises(edgekit.EdgekitError, match="--force"):
        list(tabulated(answers, table, force=False))


@given(st.text("'=-1e. a"))
def test_any_name_comes_back_from_its_cell(name):
    assert from_cell(as_cell(name)) == name


def test_a_video_gives_an_answer_for_each_frame(bundle, photos, tmp_path):
    shown = [name for name in COLOURS for _ in range(3)]
    with av.open(tmp_path / "a: clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=100, height=80, bit_rate=10**7)
        for name in shown:
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(photos / f"test/{name}/0.jpg"))))
        container.mux(stream.encode())
    (tmp_path / "broken.mov").write_bytes(b"no video")
    *answers, broken = edgekit.predict(bundle, tmp_path)
    assert [(each.frame, each.time, each.label) for each in answers] == [
        (n, n / 10, name) for n, name in enumerate(shown)
    ]
    assert broken.error and answers[4].to_json().items() >= {"frame": 4, "time": 0.4}.items()


def test_a_live_source_is_answered_before_its_next_frame(bundle, photos):
    events = []

    def camera():
        for name in COLOURS:
            events.append("frame")
            yield np.asarray(Image.open(photos / f"test/{name}/0.jpg"))

    for answer in edgekit.Predictor(bundle).stream(camera()):
        events.append(answer.label)
    assert events == ["frame", "blue", "frame", "green", "frame", "red"]


def test_a_predictor_opens_a_run(run, photos):
    predictor = edgekit.Predictor(run)
    assert predictor.classes[predictor.predict_one(photos / "test/red/0.jpg").probabilities.argmax()] == "red"


def test_a_phones_turned_video_is_seen_upright(tmp_path):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:, :32] = 255
    with av.open(tmp_path / "turned.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 5, width=64, height=32)
        stream.set_display_rotation(-90)  # a quarter turn clockwise brings the left half to the top
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(stored)), *stream.encode()])
    (frame,) = frames(str(tmp_path / "turned.mp4"))
    pixels = frame.pixels(Preprocessing(32, "stretch"))
    assert pixels[:12].min() > 200 and pixels[20:].max() < 50
