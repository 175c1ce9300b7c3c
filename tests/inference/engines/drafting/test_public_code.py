"""What the draft table is made of. The whole of it takes minutes, so these use parts."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from tokenizers import Tokenizer, models

from inference.engines.drafting import public_code
from inference.errors import InferenceError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def tokenizer_file(tmp_path):
    path = tmp_path / "tokenizer.json"
    Tokenizer(models.BPE({chr(code): code for code in range(128)}, [])).save(str(path))
    return path


def install(site, name, *needs, direct=False):
    about = site / f"{name}-1.dist-info"
    about.mkdir()
    lines = [f"Name: {name}", "Version: 1", *(f"Requires-Dist: {need}" for need in needs)]
    (about / "METADATA").write_text("\n".join(lines))
    (about / "RECORD").write_text(f"{name}.py,,\n{name}.so,,\n")
    if direct:
        (about / "direct_url.json").write_text("{}")
    for suffix in ("py", "so"):
        (site / f"{name}.{suffix}").write_text("x = 1\n")


def test_only_declared_dependencies_from_an_index_are_read(tmp_path, monkeypatch):
    install(tmp_path, "app", "First>=1", "fork", "absent", "extra; extra == 'dev'")
    install(tmp_path, "first", "second")
    install(tmp_path, "second", "first")
    install(tmp_path, "fork", direct=True)
    install(tmp_path, "extra")
    install(tmp_path, "private")
    monkeypatch.syspath_prepend(tmp_path)
    names = [path.name for files in public_code.dependencies("app") for path in files]
    assert names == ["first.py", "second.py"]


def test_the_standard_library_is_read_without_what_is_installed_inside_it():
    modules, _ = public_code.standard_library()
    assert Path(os.__file__) in modules
    assert not [path for path in modules if {"site-packages", "sitecustomize.py"} & {*path.parts}]


def test_a_sample_is_bounded_and_skips_minified_files(tmp_path, monkeypatch):
    monkeypatch.setattr(public_code, "PACKAGE_CHARACTERS", 100_000)
    for index in range(9):
        (tmp_path / f"{index}.py").write_bytes(b"caf\xe9 = 1\n" * 9000)
        (tmp_path / f"{index}.js").write_text("a=1;" * 9000)
    texts = list(public_code.sample_of([*tmp_path.glob("*.*")]))
    assert [(len(text), text[:3]) for text in texts] == [(40_000, "caf")] * 3


def test_a_table_is_built_once_and_again_if_it_is_damaged(tokenizer_file, tmp_path, monkeypatch):
    source = tmp_path / "source.py"
    source.write_text("def f():\n    return 1\n")
    monkeypatch.setattr(public_code, "standard_library", lambda: [[source]] * 3)
    monkeypatch.setattr(public_code, "dependencies", list)
    builds = []

    def built_here(path):
        builds.append(path)
        return public_code.build(path)

    monkeypatch.setattr(public_code, "_built_apart", built_here)
    for _ in range(2):
        assert [*public_code.draft_table(tokenizer_file, 128).followers(b"retu")] == [ord("r")]
    assert len(builds) == 1
    (stored,) = tmp_path.glob("hotloop/drafts/*")
    stored.write_bytes(stored.read_bytes()[:1000])
    assert public_code.draft_table(tokenizer_file, 128).followers(b"retu")
    assert len(builds) == 2


def test_a_failed_build_names_its_cause_and_keeps_nothing(tokenizer_file, tmp_path):
    tokenizer_file.write_text("{")
    with pytest.raises(InferenceError, match=r"could not be built: .*EOF while parsing"):
        public_code.draft_table(tokenizer_file, 128)
    assert not [*tmp_path.glob("hotloop/drafts/*")]


def test_the_builder_ends_when_its_starter_is_killed(tokenizer_file):
    start = f"from {public_code.__name__} import *; draft_table(Path(sys.argv[1]), 128)"
    with subprocess.Popen([sys.executable, "-c", start, tokenizer_file]) as starter:
        while not (builders := psutil.Process(starter.pid).children()):
            assert starter.poll() is None
        starter.kill()
    with suppress(psutil.NoSuchProcess):
        while builders[0].status() != psutil.STATUS_ZOMBIE:
            assert sum(builders[0].cpu_times()[:2]) < 10
