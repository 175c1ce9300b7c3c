"""Files come in as people have them, and go out as they came."""

import codecs
import stat
import struct
import subprocess
import zipfile
import zlib

import pytest

from playground import limits
from tests.playground.workspaces.visitor import zipped

PROSE = "# Le café où l'été dernier nous étions allés\nprice = 3\n"
GERMAN = "# Die Größe wird für jeden Läufer geprüft\nprice = 3\n"
RUSSIAN = "# Эта функция считает среднее время круга для каждого участника гонки\nprice = 3\n"
JAPANESE = "# この関数は、レースに出た選手ごとに平均の時間を計算して返します。\nprice = 3\n"
TEXTS = {
    "crlf.py": (PROSE.replace("\n", "\r\n").encode(), PROSE),
    "old_mac.txt": (PROSE.replace("\n", "\r").encode(), PROSE),
    "mixed.py": (b"a = 1\r\nb = 2\nprice = 3", "a = 1\nb = 2\nprice = 3"),
    "bom.py": (codecs.BOM_UTF8 + PROSE.encode(), PROSE),
    "notepad.txt": (PROSE.replace("\n", "\r\n").encode("utf-16"), PROSE),
    "windows.txt": (GERMAN.encode("cp1252"), GERMAN),
    "short.txt": ("größe\nprice = 3\n".encode("cp1252"), "größe\nprice = 3\n"),
    "tiny.txt": ("café größe = 3".encode("cp1252"), "café größe = 3"),
    "russian.txt": (RUSSIAN.encode("cp1251"), RUSSIAN),
    "japanese.txt": (JAPANESE.encode("shift_jis"), JAPANESE),
    **{
        name: ((head + PROSE).encode("cp1252"), head + PROSE)
        for name, head in {
            "emacs.py": "#!/usr/bin/python\n# -*- coding: latin-1-unix -*-\n",
            "a.xml": "<?xml version='1.0' encoding='windows-1252'?>\n",
            "a.html": '<html>\n<META http-equiv=x content="text/html; charset=ISO-8859-1">\n',
            "a.css": '@charset "iso-8859-15";\n',
        }.items()
    },
    **{
        name: ((head + PROSE).encode(), head + PROSE)
        for name, head in {
            "untrue.xml": '<?xml version="1.0" encoding="utf-16"?>\n',
            "unknown.py": "# coding: rot13\n",
            "too_late.py": "a = 1\n# coding: latin-1\n",
        }.items()
    },
    "declared.py": (
        b"# coding: koi8-r\n" + RUSSIAN.encode("koi8-r"),
        f"# coding: koi8-r\n{RUSSIAN}",
    ),
}
FILES = {name: content for name, (content, _) in TEXTS.items()}


def test_untouched_files_come_back_byte_for_byte(visitor):
    files = FILES | {"logo.png": bytes(range(256)), "données/空.py": b""}
    report = visitor.send_zip(zipped(files))

    assert report["uneditable"] == ["logo.png"]
    assert visitor.exported(report["workspace"]["id"]) == files
    assert visitor.call("GET", f"{report['workspace']['id']}/patch") == b""


@pytest.mark.parametrize("name", TEXTS)
def test_an_edit_keeps_the_encoding_and_the_line_endings(visitor, name):
    content, text = TEXTS[name]
    workspace = visitor.workspace({name: content})
    assert visitor.read(workspace, name) == text

    visitor.write(workspace, name, text.replace("= 3", "= 4"))

    before, _, after = content.rpartition(b"3")
    assert visitor.exported(workspace) == {name: before + b"4" + after}


def test_a_file_is_reopened_in_any_encoding_that_fits_and_keeps_its_bytes(visitor):
    content = PROSE.encode("cp1252")
    workspace = visitor.workspace({"a.txt": content})
    route = f"{visitor.route(workspace, 'a.txt')}/encoding"
    samples = {one["name"]: one["sample"] for one in visitor.call("GET", route)["encodings"]}
    assert samples["cp1252"] == PROSE.partition("\n")[0]
    assert "utf-8" not in samples
    assert "not text in utf-8" in visitor.refusal("PUT", route, {"encoding": "utf-8"})["message"]
    assert "encodings are utf-8, " in visitor.refusal("PUT", route, {"encoding": "hex"})["message"]

    visitor.call("PUT", route, {"encoding": "cp1252"})

    assert visitor.read(workspace, "a.txt") == PROSE
    assert visitor.exported(workspace) == {"a.txt": content}
    visitor.write(workspace, "a.txt", f"{PROSE}à")
    assert visitor.exported(workspace) == {"a.txt": content + b"\xe0"}


@pytest.mark.parametrize(
    ("path", "head"), [("a.py", "# coding: {}\n"), ("a.svg", '<?xml encoding="{}"?>\n')]
)
def test_a_files_bytes_always_agree_with_its_declaration(visitor, path, head):
    def declaring(encoding):
        return head.format(encoding) + PROSE

    workspace = visitor.call("POST", "", {})["id"]
    visitor.call("POST", f"{workspace}/files", {"path": path, "text": declaring("latin-1")})
    assert visitor.exported(workspace) == {path: declaring("latin-1").encode("latin-1")}

    visitor.write(workspace, path, declaring("cp850"))
    assert visitor.exported(workspace) == {path: declaring("cp850").encode("cp850")}

    save = {"text": declaring("cp850"), "version": 2, "as_utf8": True}
    assert visitor.call("PUT", visitor.route(workspace, path), save)["text"] == declaring("utf-8")
    assert visitor.exported(workspace) == {path: declaring("utf-8").encode()}


def test_clutter_and_the_enclosing_folder_are_left_out_and_named(visitor):
    link = zipfile.ZipInfo("shop/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    clutter = [".git/HEAD", ".git/config", ".venv/a.py", "env/pyvenv.cfg", "env/b.py", ".DS_Store"]
    files = {f"shop/{name}": "x" for name in ["cart.py", "tests/test_cart.py", *clutter]}

    report = visitor.send_zip(zipped(files | {"__MACOSX/shop/._cart.py": "x", link: "cart.py"}))

    assert report["workspace"]["name"] == "shop"
    assert visitor.exported(report["workspace"]["id"]).keys() == {"cart.py", "tests/test_cart.py"}
    assert {one["path"]: one["files"] for one in report["skipped"]} == {
        ".git/": 2,
        ".venv/": 1,
        "env/": 2,
        ".DS_Store": 1,
        "__MACOSX/": 1,
        "link": 1,
    }


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["shop/__init__.py", "shop/a.py"], ["shop/__init__.py", "shop/a.py"]),
        (["src/a.py", "src/b/c.py"], ["src/a.py", "src/b/c.py"]),
        (["lib/a.js", "__MACOSX/lib/._a.js"], ["lib/a.js"]),
        (["shop/a.py", ".git/HEAD"], ["shop/a.py"]),
        (["shop/src/a.py", ".DS_Store"], ["src/a.py"]),
        (["shop/shop/a.py", "shop/.git/HEAD"], ["shop/a.py"]),
        (["app/a.js", "app/package.json"], ["a.js", "package.json"]),
    ],
)
def test_a_top_folder_that_is_part_of_the_project_stays(visitor, names, kept):
    assert list(visitor.exported(visitor.workspace(dict.fromkeys(names, "")))) == kept


def too_much():
    most = bytes(limits.IMPORTED_FILE_BYTES)
    return {f"{n}.bin": most for n in range(limits.WORKSPACE_BYTES // len(most) + 1)}


@pytest.mark.parametrize(
    ("archive", "words"),
    [
        (lambda: zipped({"a.py": "", "../b.py": ""}), "leads out of the workspace"),
        (lambda: zipped({"/b.py": ""}), "leads out of the workspace"),
        (lambda: zipped({"a\\..\\..\\b.py": ""}), "leads out of the workspace"),
        (lambda: zipped({"C:\\b.py": ""}), "leads out of the workspace"),
        (lambda: zipped({"a/" * 30_000 + "b": ""}), "over 4,096 characters"),
        (lambda: zipped({"a.py": "", "a/" * 600 + "b": ""}), "the limit is 1,024"),
        (lambda: zipped({"a": "", "a/b": ""}), "which is a file"),
        (lambda: zipped(too_much()), "holds 100 MiB"),
        (lambda: zipped({f"{n}": "" for n in range(limits.WORKSPACE_FILES + 1)}), "holds 10,000"),
        (lambda: zipped({"a.py": "a"}, zipfile.ZIP_BZIP2), "not packed with Deflate"),
        (lambda: zipped({"a.py": "a" * 99})[:-30], "not a zip"),
        (lambda: zipped({".git/HEAD": ""}), "no file to import"),
    ],
)
def test_a_bad_archive_is_refused_whole(visitor, archive, words):
    assert words in visitor.send_zip(archive())["message"]
    assert visitor.call("GET", "")["workspaces"] == []


def test_a_zips_names_and_sizes_are_read_in_each_form_that_archivers_write(visitor, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 2)  # so that sizes go in the extra field
    winrar = zipfile.ZipInfo("_.txt")
    winrar.extra = struct.pack("<HHBL", 0x7075, 11, 1, zlib.crc32(b"_.txt")) + "я.txt".encode()
    archive = zipped({winrar: "one", "macXX.txt": "two", "dosY.txt": "three", "ü/": ""})
    archive = archive.replace(b"macXX", "macé".encode()).replace(b"dosY", b"dos\x82")
    workspace = visitor.send_zip(b"#!/bin/sh\n" + archive)["workspace"]["id"]
    monkeypatch.undo()
    assert visitor.exported(workspace) == {
        "я.txt": b"one",
        "macé.txt": b"two",
        "dosé.txt": b"three",
    }


def test_git_applies_the_patch_to_the_files_as_they_were(visitor, tmp_path):
    files = {name: FILES[name] for name in ["crlf.py", "mixed.py", "bom.py", "windows.txt"]}
    files |= {"gone.py": b"x = 1\n", "old name.py": b"y = 2\n"}
    workspace = visitor.workspace(files)
    for name in files.keys() & TEXTS.keys():
        visitor.write(workspace, name, TEXTS[name][1] + "\nmore = 'é'\n")
    visitor.call("DELETE", f"{workspace}/files", {"path": "gone.py"})
    visitor.call("PATCH", f"{workspace}/files", {"path": "old name.py", "to": "new name.py"})
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    patch = visitor.call("GET", f"{workspace}/patch")
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True, capture_output=True)

    assert {f.name: f.read_bytes() for f in tmp_path.iterdir()} == visitor.exported(workspace)
