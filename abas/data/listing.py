"""Which files a folder, a list file or a CSV names, and under which labels."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from abas.data.images import EXTENSIONS
from abas.errors import InputError
from abas.files import read_text

MAX_LIST_BYTES = 2**28
PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image")
LABEL_COLUMNS = ("label", "class", "classname", "category")
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
IMAGE_NAME = rf".*\.(?:{'|'.join(EXTENSIONS)})"
LIST_LINE = re.compile(rf'"?({IMAGE_NAME})"?(?:[\s,;]+(.+))?', re.IGNORECASE)


class Entry(NamedTuple):
    path: Path
    name: str
    """The path as the user knows it: relative to the folder, or as the list gives it."""


class _Row(NamedTuple):
    line: int
    name: str
    label: str
    unused: tuple[str, ...] = ()
    """In a table with no column that is known to hold labels: the other columns' names."""


def list_images(origin: Path) -> list[Entry]:
    """The images of a folder, a list or a single file. Any labels are left unread."""
    return _list(origin)[0]


def list_labelled(origin: Path) -> tuple[list[Entry], list[str]]:
    """The images of `origin` and the class name of each."""
    entries, rows = _list(origin)
    labels = _list_labels(origin, rows) if rows else _folder_labels(origin, entries)
    return entries, [unicodedata.normalize("NFC", label) for label in labels]


def _list(origin: Path) -> tuple[list[Entry], list[_Row]]:
    rows = []
    if origin.is_dir():
        entries = [Entry(path, path.relative_to(origin).as_posix()) for path in _walk(origin, ())]
    elif _is_image(origin.name) and origin.is_file():
        entries = [Entry(origin, origin.name)]
    else:
        rows = _read_rows(origin)
        entries = [_resolve(origin, row) for row in rows]
    if not entries:
        raise InputError(f"{origin} holds no images ({', '.join(EXTENSIONS[:8])}, ...)")
    return entries, rows


def _is_image(name: str) -> bool:
    return name.lower().rpartition(".")[2] in EXTENSIONS


def _walk(folder: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in parents:  # a link that leads back up
        return
    try:
        children = sorted(os.scandir(folder), key=lambda child: child.name)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    for child in children:
        if child.name.startswith(".") or child.name in ("__MACOSX", "@eaDir"):
            continue
        if child.is_dir():
            yield from _walk(folder / child.name, (*parents, real))
        elif _is_image(child.name):
            yield folder / child.name


def _folder_labels(origin: Path, entries: list[Entry]) -> list[str]:
    """The classes are the first level of folders at which the images part ways."""
    folders = [entry.name.split("/")[:-1] for entry in entries]
    depth = len(os.path.commonprefix(folders))  # noqa: RUF071 (of lists, so by whole names)
    if all(len(folder) == depth for folder in folders):
        depth = max(depth - 1, 0)
    for entry, folder in zip(entries, folders, strict=True):
        if len(folder) <= depth:
            raise InputError(
                f"{entry.path} is in no class folder: labelled images go in one folder per class"
            )
    labels = [folder[depth] for folder in folders]
    nested = all(len(folder) > depth + 1 for folder in folders)
    if nested and {label.lower() for label in labels} <= SPLITS:
        example = origin.joinpath(*folders[0][: depth + 1])
        raise InputError(f"{origin} holds splits, not classes: name one of them, such as {example}")
    return labels


def _list_labels(origin: Path, rows: list[_Row]) -> list[str]:
    """Labels as written, except that folder names stand in for missing labels or for indices."""
    folders = [PurePosixPath(row.name).parent.name for row in rows]
    labels = [row.label for row in rows]
    if rows[0].unused:
        raise InputError(
            f"{origin} has no `label` column: give that name to the right one of "
            + ", ".join(rows[0].unused)
        )
    if not any(labels) and all(folders):
        return folders
    spellings: dict[str, str] = {}
    for row in rows:
        if not row.label:
            raise InputError(f"{origin}, line {row.line}: {row.name} has no label")
        label = unicodedata.normalize("NFC", row.label)
        first = spellings.setdefault(label.casefold(), label)
        if first != label and len(label) > 1:  # a and A may well be two classes
            raise InputError(f"{origin}, line {row.line}: '{label}' is spelt '{first}' further up")
    pairs = set(zip(labels, folders, strict=True))
    one_to_one = len(pairs) == len(set(labels)) == len(set(folders))
    return folders if one_to_one and all(folders) and all(map(str.isdigit, labels)) else labels


def _resolve(origin: Path, row: _Row) -> Entry:
    # An accent is one character or two, depending on which system wrote the list or the file.
    for name in (row.name, *(unicodedata.normalize(form, row.name) for form in ("NFC", "NFD"))):
        if os.path.isfile(origin.parent / name):
            return Entry(origin.parent / name, name)
    raise InputError(f"{origin}, line {row.line}: there is no file {origin.parent / row.name}")


def _read_rows(origin: Path) -> list[_Row]:
    if not origin.exists():
        raise InputError(f"{origin} does not exist")
    text = read_text(origin, MAX_LIST_BYTES)
    if "\0" in text:
        raise InputError(f"{origin} is not UTF-8 text: give a folder, a list file or a CSV")
    reader = _table_rows if origin.suffix.lower() in (".csv", ".tsv") else _plain_rows
    try:
        return [row._replace(name=row.name.replace("\\", "/")) for row in reader(origin, text)]
    except csv.Error as error:
        raise InputError(f"{origin}: {error}") from None


def _plain_rows(origin: Path, text: str) -> Iterator[_Row]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if match := LIST_LINE.fullmatch(line):
            yield _Row(number, match[1], match[2] or "")
        elif line and not line.startswith("#"):
            raise InputError(
                f"{origin}, line {number}: expected an image path and perhaps a label, "
                f"found {line[:60]!r}"
            )


def _table_rows(origin: Path, text: str) -> Iterator[_Row]:
    """Rows below the header, wherever that is. With no header: a path, then a label."""
    first = next((line for line in text.split("\n") if re.match(IMAGE_NAME, line, re.I)), "")
    beside = re.search(rf"\.(?:{'|'.join(EXTENSIONS)})[\" ]*([,;\t|])", first, re.I)
    delimiter = beside[1] if beside else max(",;\t|", key=text[:200].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    columns: tuple[int, int | None] | None = None
    unused: tuple[str, ...] = ()
    for row in reader:
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        if columns is None:
            keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if (path := _column(keys, PATH_COLUMNS)) is not None:
                columns = path, _column(keys, LABEL_COLUMNS)
                if columns[1] is None:
                    unused = tuple(cell for cell in cells if cell not in ("", cells[path]))
                continue
            if not any(map(_is_image, cells)):
                continue  # a title
            if not _is_image(cells[0]) or any(cells[2:]):
                raise InputError(
                    f"{origin}, line {reader.line_num}: cannot tell the columns apart; "
                    "add a header that names them `path` and `label`"
                )
            columns = 0, 1
        name, label = (cells[i] if i is not None and i < len(cells) else "" for i in columns)
        yield _Row(reader.line_num, name, label, unused)


def _column(keys: list[str], names: tuple[str, ...]) -> int | None:
    return next((keys.index(name) for name in names if name in keys), None)
