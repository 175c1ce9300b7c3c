"""Finds Node, Go, Rust and Java on the owner's PATH, with their downloaded packages."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from agent.sandbox.limits import START_TIMEOUT
from agent.sandbox.surroundings import PROGRAMS, Surroundings

NODE_PROGRAMS = ("npm", "npx", "yarn", "pnpm", "bun")
GO_PROGRAMS = ("go", "gofmt")
RUST_PROGRAMS = ("cargo", "rustc", "rustdoc", "rustfmt", "cargo-clippy", "cargo-fmt")
JAVA_PROGRAMS = ("java", "javac", "jar")
GO_SETTINGS = ("CGO_ENABLED", "GOEXPERIMENT", "GOFLAGS")  # `go env -w` may have set them
_SECRET_SETTING = re.compile(rb"token|secret|password|://[^/\s@]+@", re.IGNORECASE)
NAME = "node_modules"
LINKED_FOLDERS = (".bin", ".pnpm", ".prisma")  # other hidden ones are caches


def toolchains(paths: Collection[str], *, owners_project: bool) -> Surroundings:
    """Returns what the languages of these files need.

    Only the owner's project gets the owner's settings and packages, which may be private.
    """
    suffixes = {path.rpartition("/")[2].rpartition(".")[2] for path in paths}
    names = {path.rpartition("/")[2] for path in paths}
    found = Surroundings()
    if "package.json" in names or not suffixes.isdisjoint({"js", "mjs", "cjs", "ts"}):
        found |= _node()
    if "go" in suffixes:
        found |= _go(owners_project=owners_project)
    if "rs" in suffixes:
        found |= _rust(owners_project=owners_project)
    if "java" in suffixes:
        found |= _java()
    return found


def programs(names: Iterable[str]) -> Surroundings:
    """Returns those programs of the owner's PATH, each as one file or as its npm package."""
    return _linked({name: path for name in names if (path := _which(name))})


def _node() -> Surroundings:
    node = _which("node")
    if node is None:
        return Surroundings()
    with node.open("rb") as file:
        is_shim = node.name != "node" or file.read(2) == b"#!"
    if is_shim:  # of a version manager, which knows where the real one is
        node = Path(_ask("node", "-p", "process.execPath") or node)
    beside = {name: node.with_name(name) for name in NODE_PROGRAMS}
    quiet = Surroundings({"npm_config_update_notifier": "false", "npm_config_offline": "true"})
    own = {name: path.resolve() for name, path in beside.items() if path.exists()}
    return quiet | programs(NODE_PROGRAMS) | _linked({"node": node, **own})


def _go(*, owners_project: bool) -> Surroundings:
    try:
        settings = json.loads(_ask("go", "env", "-json"))
    except ValueError:
        return Surroundings()
    root = Path(settings["GOROOT"])
    own = {name: root / "bin" / name for name in GO_PROGRAMS}
    # Some distributions link parts of the root to other places.
    readable = [root, *(part.resolve() for part in root.iterdir())]
    variables = {"GOROOT": str(root), "GOPROXY": "off"}
    if owners_project:
        readable.append(Path(settings["GOMODCACHE"]))
        variables |= {name: settings[name] for name in GO_SETTINGS if settings.get(name)}
        if Path(settings["GOMODCACHE"]).is_dir():
            variables["GOMODCACHE"] = settings["GOMODCACHE"]
    found = Surroundings(variables, tuple(readable), build_caches=("GOCACHE",))
    real = {name: path.resolve() for name, path in own.items() if path.exists()}
    return found | programs(GO_PROGRAMS) | _linked(real)


def _rust(*, owners_project: bool) -> Surroundings:
    found = programs(RUST_PROGRAMS)
    if not found.links:
        return found
    rustup = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    variables = {"CARGO_NET_OFFLINE": "true", "RUSTUP_AUTO_INSTALL": "0"}
    if (rustup / "toolchains").is_dir():
        variables["RUSTUP_HOME"] = str(rustup)
        readable = [rustup / "toolchains", rustup / "settings.toml"]
    else:
        sysroot = _ask("rustc", "--print", "sysroot")
        readable = [Path(sysroot, "lib")] if sysroot else []
    found |= Surroundings(variables, tuple(readable), build_caches=("CARGO_TARGET_DIR",))
    return found | _cargo_home() if owners_project else found


def _cargo_home() -> Surroundings:
    """Returns the downloaded crates and the settings that name their registry, without tokens."""
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    parts = ("registry/cache", "registry/index", "registry/src", "git/checkouts", "git/db")
    links = {f"~/.cargo/{part}": str(home / part) for part in parts if (home / part).is_dir()}
    files = {}
    for file in (home / "config.toml", home / "config"):
        if file.is_file() and os.access(file, os.R_OK):
            lines = file.read_bytes().splitlines(keepends=True)
            files[f"~/.cargo/{file.name}"] = b"".join(
                line for line in lines if not _SECRET_SETTING.search(line)
            )
    return Surroundings(readable=tuple(map(Path, links.values())), files=files, links=links)


def _java() -> Surroundings:
    java = _which("java")
    # A version manager's shim has no JDK round it.
    if java is None or not (java.parent.parent / "lib/modules").is_file():
        return Surroundings()
    home = java.parent.parent
    # Distributions link the settings to /etc, and Java can't start without them. Those of remote
    # management, which hold its passwords, are not needed.
    parts = (part for folder in ("conf", "lib") for part in (home / folder).rglob("*"))
    settings = [
        part.resolve()
        for part in parts
        if part.is_symlink() and part.is_file() and part.parent.name != "management"
    ]
    own = {name: path for name in JAVA_PROGRAMS if (path := java.with_name(name)).exists()}
    readable = (home / "bin", home / "conf", home / "lib", *settings)
    return Surroundings({"JAVA_HOME": str(home)}, readable) | _linked(own)


def _linked(found: dict[str, Path]) -> Surroundings:
    return Surroundings(
        readable=tuple(map(_package_of, found.values())),
        links={f"{PROGRAMS}/{name}": str(path) for name, path in found.items()},
    )


def _package_of(program: Path) -> Path:
    folders = (folder for folder in program.parents if (folder / "package.json").is_file())
    # Debian keeps npm in /usr/share/nodejs, which every run can read.
    return next((folder for folder in folders if "node_modules" in folder.parts), program)


def _which(name: str) -> Path | None:
    found = shutil.which(name)
    return Path(found).resolve() if found and Path(found).is_absolute() else None


def _ask(*command: str) -> str:
    """Runs one of the owner's programs far from the project, whose settings could redirect it."""
    try:
        done = subprocess.run(
            command,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name != "NODE_OPTIONS"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=START_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(done.stdout).strip()


def node_modules(root: Path, found: Iterable[str], depth: int) -> Surroundings:
    """Links the packages of the folders `found` in `root`, and of the `depth` folders above it.

    Each folder is a real one in the copy, so that tools can write their caches there. A package
    that is a link to a part of the project, as in a workspace, leads to that part of the copy.
    """
    readable, links = [], {}
    for path in (*found, *("../" * up + NAME for up in range(1, depth + 1))):
        place = Path(os.path.normpath(root / path))
        folder = place.resolve()
        # A project could otherwise name any folder of the owner's by a link.
        if folder.name != NAME or not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
            continue
        readable.append(folder)
        for package in _packages(folder):
            name, target = package.relative_to(folder), package.resolve()
            if target.is_relative_to(root) and NAME not in target.relative_to(root).parts:
                links[f"{path}/{name}"] = os.path.relpath(target, (place / name).parent)
            else:
                links[f"{path}/{name}"] = str(package)
    return Surroundings(readable=tuple(readable), links=links)


def _packages(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.startswith("@") and entry.is_dir():
            yield from entry.iterdir()
        elif not entry.name.startswith(".") or entry.name in LINKED_FOLDERS:
            yield entry
