import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abas import InputError
from abas.data.listing import list_images, list_labelled

FILES = {"zebra/a b.jpg": "zebra", "zebra/é.JPG": "zebra", "ant/猫, 2.png": "ant"}


def create(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def labelled(origin):
    entries, labels = list_labelled(origin)
    return {entry.name: label for entry, label in zip(entries, labels, strict=True)}


def test_an_outer_folder_gives_the_same_classes(tmp_path):
    create(tmp_path / "amazon" / "images", FILES)
    assert labelled(tmp_path) == {f"amazon/images/{name}": label for name, label in FILES.items()}


def test_clutter_is_ignored(tmp_path):
    clutter = [
        ".ipynb_checkpoints/a.jpg",
        "__MACOSX/ant/a.jpg",
        "ant/._a.jpg",
        "ant/Thumbs.db",
        "README",
    ]
    assert labelled(create(tmp_path, [*FILES, *clutter])) == FILES


def test_links_are_followed_but_not_in_circles(tmp_path):
    create(tmp_path / "data", FILES)
    (tmp_path / "data" / "bee").symlink_to(create(tmp_path / "elsewhere", ["b.jpg"]))
    (tmp_path / "data" / "ant" / "up").symlink_to(tmp_path / "data")
    assert labelled(tmp_path / "data") == FILES | {"bee/b.jpg": "bee"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.jpg", "b.jpg"], "no class folder"),
        (["cover.jpg", "images/ant/a.jpg", "images/bee/a.jpg"], r"cover\.jpg"),
        (["train/ant/a.jpg", "test/ant/a.jpg"], "splits"),
        (["notes.txt"], "no images"),
    ],
)
def test_an_ambiguous_folder_is_explained(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        list_labelled(create(tmp_path, names))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "\ufeffzebra/a b.jpg 0\r\n\r\nzebra/é.JPG\t0\r\nant/猫, 2.png 1 \r\n"),
        ("l.txt", "# paths alone\nzebra\\a b.jpg\nzebra/e\u0301.JPG\nant/猫, 2.png"),
        ("l.csv", 'path,label\nzebra/a b.jpg,zebra\nzebra/é.JPG, zebra\n"ant/猫, 2.png",ant\n,\n'),
        (
            "l.csv",
            "\ufeffMy photos;;\r\n\r\nID;Label;PATH\r\n"
            "1;zebra;zebra/a b.jpg\r\n2;zebra;zebra/é.JPG\r\n3;ant;ant/猫, 2.png",
        ),
        ("l.tsv", "zebra/a b.jpg\t0\nzebra/é.JPG\t0\nant/猫, 2.png\t1\n"),
    ],
)
def test_lists_and_tables_read_like_the_folder(tmp_path, name, text):
    (create(tmp_path, FILES) / name).write_bytes(text.encode())
    assert labelled(tmp_path / name) == FILES


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("l.txt", b"zebra/a b.jpg 0\n\nzebra/gone.jpg 0", r"line 3.*gone\.jpg"),
        ("l.txt", "zebra/a b.jpg 0\nzebra/é.JPG".encode(), "line 2.*no label"),
        ("l.txt", "zebra/é.JPG 0".encode("cp1252"), "UTF-8"),
        ("l.txt", "zebra/a b.jpg 0".encode("utf-16"), "UTF-8"),
        ("l.csv", b"zebra/a b.jpg,Zebra\nzebra/a b.jpg,zebra", "line 2.*spelt 'Zebra'"),
        ("l.csv", b"x,y,z\n1,zebra/a b.jpg,2", "line 2.*header"),
        ("l.csv", b"path,species\nzebra/a b.jpg,horse", "species"),
    ],
)
def test_a_bad_list_names_the_cause(tmp_path, name, data, message):
    (create(tmp_path, FILES) / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        list_labelled(tmp_path / name)


words = st.text("abé猫-_ ", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    st.dictionaries(words, words, min_size=1),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(" \t,;"),
)
def test_any_written_list_reads_back(labels, newline, separator):
    rows = {f"{name}.jpg": label for name, label in labels.items()}
    with tempfile.TemporaryDirectory() as folder:
        file = create(Path(folder), rows) / ("l.txt" if separator == " " else "l.csv")
        file.write_bytes(newline.join(map(separator.join, rows.items())).encode("utf-8-sig"))
        assert labelled(file) == rows


@given(st.text('a.jpg ,;"\n\r\t\0/1', max_size=40), st.sampled_from(["l.txt", "l.csv"]))
def test_any_text_is_read_or_refused_with_a_message(text, name):
    with tempfile.TemporaryDirectory() as folder:
        file = create(Path(folder), ["a.jpg"]) / name
        file.write_text(text)
        try:
            assert all(entry.path.is_file() for entry in list_images(file))
        except InputError as error:
            assert name in str(error)
