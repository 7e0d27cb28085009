import json

import numpy as np
import pytest
from samples import QUICK, command, load, write_mosaics

import edgekit
from edgekit.evaluation.class_figures import class_figures
from edgekit.evaluation.thresholds import thresholds_for_f1
from edgekit.runs.reading import Run
from edgekit.runtime.scoring.decision import EachClass

TABLES = {
    "bars": lambda rows: ["file,labels", *(f"{file},{'|'.join(names)}" for file, names in rows)],
    "semicolons": lambda rows: ["image,Label", *(f"{file},{'; '.join(names)}" for file, names in rows)],
    "quoted": lambda rows: ["file;tags", *(f'{file};"{";".join(names)}"' for file, names in rows)],
    "ticks": lambda rows: [
        "filename, blue, green, red",
        *(", ".join([file, *(str(int(name in names)) for name in ("blue", "green", "red"))]) for file, names in rows),
    ],
    "jsonl": lambda rows: [json.dumps({"file_name": file, "labels": names}) for file, names in rows],
}


@pytest.mark.parametrize("form", TABLES)
def test_each_form_of_table_gives_the_same_labels(form, tmp_path):
    rows = write_mosaics(tmp_path, 24)
    (tmp_path / f"labels.{'jsonl' if form == 'jsonl' else 'csv'}").write_text("\n".join(TABLES[form](rows.items())))
    data = load(tmp_path)
    found = {
        path: [data.classes[c] for c in np.flatnonzero(own)]
        for path, own in zip(data.paths(range(24)), data.targets, strict=True)
    }
    assert found == rows and "several labels" in data.origin


def test_a_hierarchy_in_class_names_is_one_label(tmp_path):
    lines = [f"{file},Fruit|{('Apple', 'Pear')[n % 2]}" for n, file in enumerate(write_mosaics(tmp_path, 8))]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *lines]))
    assert edgekit.check(tmp_path).classes == ["Fruit|Apple", "Fruit|Pear"]


@pytest.mark.parametrize(
    ("target", "precision"), [("onnx", "int8"), ("openvino", "fp32"), ("trt", "fp16"), ("coreml", "fp16")]
)
def test_every_label_is_found_after_export(multilabel_run, mosaics, target, precision, tmp_path):
    exported = edgekit.export(multilabel_run, target=target, precision=precision, out=tmp_path / "bundle", max_drop=3)
    result = edgekit.eval(exported.bundle, mosaics)
    assert (result.count, result.micro_f1, result.map, exported.failed) == (20, 100, 100, False)


def test_predict_lists_the_labels_and_its_table_trains(multilabel_run, mosaics, tmp_path):
    assert Run(multilabel_run).document.thresholds.keys() == {"blue", "green", "red"}
    bundle = edgekit.export(multilabel_run, target="onnx", precision="fp32", out=tmp_path / "bundle").bundle
    expected = write_mosaics(tmp_path / "new", 20, seed=1)
    printed = command("predict", bundle, "new", "--json", "--csv", "answers.csv", cwd=tmp_path).stdout
    answers = {answer["path"][4:]: sorted(answer["labels"]) for answer in map(json.loads, printed.splitlines())}
    assert answers == expected
    assert load(tmp_path / "answers.csv").targets.sum() == sum(map(len, expected.values()))
    with pytest.raises(edgekit.EdgekitError, match="cannot enroll"):
        edgekit.Predictor(bundle).enroll("new", tmp_path / "new/1-0.png")


def test_what_takes_one_label_says_so(mosaics, bundle, tmp_path):
    with pytest.raises(edgekit.EdgekitError, match="takes one for each photo"):
        edgekit.eval(bundle, mosaics)
    with pytest.raises(edgekit.EdgekitError, match="loss dkd needs one label"):
        edgekit.distill(mosaics, out=tmp_path / "run", overrides=QUICK | {"losses.dkd": 1})


def test_figures_and_thresholds():
    scores = np.array([[0.9, 0.8], [0.7, 0.1], [0.8, 0.2]])
    figures = class_figures(["a", "b"], [[0, 1], [0], []], [[0, 1], [], [0]], scores)
    assert (figures.micro_f1, figures.macro_f1, figures.map) == (66.67, 75, 91.67)
    truth = np.arange(400)[:, None] % [2, 2, 200] == 0
    common, shy, rare = thresholds_for_f1(np.where(truth, [0.9, 0.3, 0.9], [0.4, 0.05, 0.8]), truth)
    assert 0.4 < common <= 0.9 and 0.05 < shy <= 0.3 and rare < 0.9


def test_a_label_that_changes_at_its_threshold_costs_nothing():
    reference, rounded = np.array([[0.21, 0.9], [0.09, 0.8]]), np.array([[0.19, 0.9], [0.09, 0.1]])
    assert EachClass({0: 0.2}).cost_of_change(rounded, reference) == pytest.approx([0.01, 0.3])
