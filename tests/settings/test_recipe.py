import pytest

import edgekit
from edgekit.settings.loading import parse_assignments
from edgekit.settings.recipe import load_recipe


def test_a_file_changes_only_what_it_names_and_overrides_win(tmp_path):
    (tmp_path / "mine.yaml").write_text("train:\n  lr: 5e-4\n  epochs: 3\naugment:\n")
    changes = parse_assignments(["train.epochs=7", "augment.flip=false", "data.path=010", "teacher.model=None"])
    recipe = load_recipe(tmp_path / "mine.yaml", changes)
    assert (recipe.train.lr, recipe.train.epochs, recipe.augment.flip) == (5e-4, 7, False)
    assert (recipe.data.path, recipe.teacher.model) == ("010", None)
    assert recipe.student == load_recipe().student


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text("Train:\n  Batch-Size: 4\n", encoding, newline="\r\n")
    assert load_recipe(tmp_path / "mine.yaml").train.batch_size == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.epocs": 3}, "Did you mean 'train.epochs'"),
        ({"epochs": 3}, "Did you mean 'train.epochs'"),
        ({"studnet.size": 64}, "Did you mean 'student.size'"),
        ({"train.epochs": 0}, "'train.epochs' cannot be 0"),
        ({"train.lr": "nan"}, "'train.lr' cannot be"),
        ({"teacher": "resnet50"}, "such as 'teacher.model'"),
        ({"losses.ce": 0, "teacher.model": "none"}, "No loss teaches"),
    ],
)
def test_mistakes_name_the_key(changes, message):
    with pytest.raises(edgekit.EdgekitError, match=message):
        load_recipe("default", changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2.*twice"),
        ("train:\n\tlr: 1\n", "line 2"),
        ("- a\n", "key: value"),
        pytest.param("seed: " + "[" * 2000, "nested too deeply", id="brackets"),
        ("a: &a [1, 1]\nb: &b [*a, *a]\n", "line 2.*alias"),
        ("train:\n  batch-size: 2\n  Batch_Size: 3\n", "twice"),
        ("seed: !!python/name:os.system\n", "not valid"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(edgekit.EdgekitError, match=message):
        load_recipe(tmp_path / "mine.yaml")


def test_all_that_ships_loads_and_a_mistyped_name_gets_a_suggestion():
    assert {"default", "demo", "cpu", "jetson"} <= {listing.name for listing in edgekit.recipes()}
    with pytest.raises(edgekit.EdgekitError, match="Did you mean 'default'"):
        load_recipe("defualt")


@pytest.mark.parametrize(
    ("recipe", "key"), [("default", "rsad.alpha"), ("protonet", "losses.kd"), ("ffsnet", "teacher.tune_epochs")]
)
def test_a_recipe_offers_only_its_own_methods_keys(recipe, key):
    assert key not in load_recipe(recipe).own_keys()
    with pytest.raises(edgekit.EdgekitError, match=f"'{key}' has no effect"):
        load_recipe(recipe, {key: 1})


def test_the_labels_take_over_from_a_teacher_that_is_gone():
    losses = load_recipe(overrides={"losses": {"ce": 0, "kd": 0, "soft_ce": 1, "sad": 2, "local": 0.5}}).losses
    assert losses.weights_without_teacher() == {"ce": 3, "local": 0.5}


def test_values_are_read_by_their_keys_type(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "description: 2024-13-45\nstudent: {size: &px 064}\nteacher: {size: *px}\nreport: no"
    )
    recipe = load_recipe(tmp_path / "mine.yaml")
    assert (recipe.description, recipe.student.size, recipe.teacher.size, recipe.report) == (
        "2024-13-45",
        64,
        64,
        False,
    )
