"""Decides which test files run on the same parallel worker, and which start first.

Each worker makes its own session fixtures, so the files that need a costly one stay together.
"""

from pathlib import Path

TESTS = Path(__file__).parent
# Each group has folders, or fixtures that its files use. A file joins the first that fits it, and
# one that fits none is a group of its own. The long ones come first, so that none ends alone.
GROUPS = {
    "page": {"playground/page"},
    "engines": {"inference/engines"},
    "faults": {"victim"},
    "dashboard": {"playground/telemetry"},
    "stack": {"playground/api", "stack", "steered"},
    "inference": {"inference"},
    "sandbox": {"agent/sandbox"},
}


def group_files(items):
    """Returns the name of each file's group."""
    traits = {}
    for item in items:
        folders = map(Path.as_posix, item.path.relative_to(TESTS).parents)
        traits.setdefault(item.path, set()).update(folders, item.fixturenames)
    return {
        path: next((name for name in GROUPS if GROUPS[name] & own), str(path.relative_to(TESTS)))
        for path, own in traits.items()
    }


def order_groups(items, groups):
    ranks = {name: rank for rank, name in enumerate(GROUPS)}
    items.sort(key=lambda item: (ranks.get(groups[item.path], len(ranks)), item.path))
