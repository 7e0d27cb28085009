import csv
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import TINY

import edgekit
from edgekit.data.readers.layouts import find_splits

FILES = ["images/1.jpg", "images/2.JPG", unicodedata.normalize("NFD", "images/deep/é 3.png")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for name in [*FILES, "images/twice.jpg", "images/deep/twice.jpg"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return folder


def read(root, content=None):
    if content is not None:
        (root / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    splits = find_splits(root).items()
    return {split: {photo.path[len(str(root)) + 1 :]: photo.label for photo in part.photos()} for split, part in splits}


@pytest.mark.parametrize(
    "content",
    [
        "file,label\nimages/1.jpg,wren\nimages/2.JPG,wren\nimages/deep/é 3.png,tit\n",
        "\ufeffsep=;\r\nMy birds;;\r\n;;\r\nSpecies;Notes;File Name\r\n"
        "wren ;x;1.jpg\r\n;;\r\nWren;;2.jpg\r\ntit;;É 3.png\r\n",
        "image_id\tbird\n1\twren\n2\twren\né 3\ttit\ntwice\t\n",
        'Datei,Art\rC:\\me\\images\\1.jpg, "wren"\r./images/2.JPG,wren\rdeep\\é 3.png,tit\r1.jpg,wren\r',
        'file,label,note\n1.jpg,wren,"two\nlines, both"\n2.JPG,wren,\né 3.png,tit,\nTotal,3,\n',
        "filename, tit, wren\n1.jpg, 0, 1\n2.JPG, 0.0, 1.0\né 3.png, 1, 0\n",
        "id,breed\n1.0,wren\n002,wren\né 3,tit\nTotal,3\n",
        "file,label\n\uff11.jpg,wren\n2.JPG,wren\né 3.png,tit\n",
        "id,label,class_name,image\n2,7,wren,/data/images/1.jpg\n1,7,wren,http://x/?d=images/2.JPG\n5,8,tit,%C3%A9%203.png\n",
    ],
)
def test_a_table_as_people_save_it(root, content):
    assert read(root, content) == {"all": dict(zip(FILES, ["wren", "wren", "tit"], strict=True))}


@given(
    st.lists(
        st.text('ab ,;"=é麻', min_size=1).map(lambda text: " ".join(text.split())).filter(bool), min_size=3, max_size=3
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
)
def test_any_labels_come_back(root, labels, separator, quoting, order):
    with (root / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [["Label", "Path"], *([labels[index], FILES[index]] for index in order)]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert read(root) == {"all": dict(zip(FILES, labels, strict=True))}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\n1.jpg,a\n1.jpg,b\n", "'a' in line 2 and 'b' in line 3"),
        ("file,label\ntwice.jpg,a\n", "could be"),
        ("file,label\n1.jpg,wren, house\n", "line 2, has more cells"),
        ("file,x,y\n1.jpg,a,b\n2.JPG,a,c\n", "holds the labels: 'x', 'y'. Choose with --label-column"),
        ("file,label,split\n1.jpg,a,dev\n", "the split 'dev'"),
        ("file,label\n", "labels no photo"),
        ("file,species,class\n1.jpg,wren,bird\n2.JPG,tit,bird\n", "'class', 'species'. Choose with --label-column"),
        ('file,label,note\n1.jpg,a,\n2.JPG,b,"blurry\né 3.png,a,\n', "line 3, opens a quote"),
        ('file,label,note\n1.jpg,a,"x\n2.JPG,b,\né 3.png,a,"y\n', "line 2, opens a quote"),
        ("file,breed,a,b\n1.jpg,pug,1,0\n2.JPG,collie,1,1\n", "'breed', 'a', 'b'. Choose with --label-column"),
        ("file,label\n1.jpg,A\n2.JPG,a\n", "both 'A' and 'a'"),
        ("file,label\n1.jpg,1.1\n2.JPG,1.10\n", "both '1.1' and '1.10'"),
        ("file,split\n1.jpg,train\n", "no labels"),
        ("file,label\n1.jpg,é\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_table_names_the_cause(root, content, message):
    with pytest.raises(edgekit.EdgekitError, match=message):
        read(root, content)


def test_every_command_takes_a_table(photos, bundle, tmp_path):
    rows = [f"{path},{path.parent.name},{path.parents[1].name.title()}" for path in photos.glob("*/*/*.jpg")]
    table = tmp_path / "mine.csv"
    table.write_text("\n".join(["photo,class,set", *rows]))
    assert edgekit.check(table).counts["test"] == {"blue": 7, "green": 7, "red": 7}
    run = edgekit.distill(table, out=tmp_path / "run", overrides=TINY, teacher="none").run
    result = edgekit.eval(run, table)
    assert (result.top1, result.count, result.held_out) == (100, 21, True)
    assert edgekit.enroll(bundle, table, out=tmp_path / "bundle", replace=True).enrolled["red"] == 30


@pytest.mark.parametrize(
    ("name", "cells", "second"),
    [("partition", "train,val", "val"), ("usage", "Training,Testing", "test"), ("is_valid", "False,True", "val")],
)
def test_a_split_column_is_found_by_its_name_or_its_content(root, name, cells, second):
    rows = zip(("1.jpg,a", "2.JPG,b"), cells.split(","), strict=True)
    found = read(root, "\n".join([f"file,label,{name}", *map(",".join, rows)]))
    assert found == {"train": {FILES[0]: "a"}, second: {FILES[1]: "b"}}


def test_numbers_are_one_class_however_a_spreadsheet_wrote_them(root):
    assert list(read(root, "file,label\n1.jpg,1\n2.JPG,1.0\né 3.png,2.0\n")["all"].values()) == ["1", "1", "2"]
