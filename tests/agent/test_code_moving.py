"""Moving files and definitions."""

import pytest

from agent.errors import AgentError
from agent.workspace.code.moving import move_definitions, move_file
from tests.agent.test_code_rename import project

UTILS = '''"""Odds and ends."""

import os
import re
from datetime import date, time

PATTERN = re.compile("-")


def _parts(text):
    return PATTERN.split(text)


# Reads a day.
def parse_day(text):
    return date(*_parts(text))


def noon():
    return time(12), os.sep
'''


def changed(version):
    return dict(version.edited)


def test_a_python_file_takes_its_imports_and_importers_along():
    version = project(
        {
            "app/__init__.py": "",
            "app/db.py": "",
            "app/utils.py": "from . import db\nfrom .db import x\ndef f(): ...\n",
            "app/a.py": "from . import db, utils\nfrom .utils import f\nutils.f()\n",
            "tests/test_a.py": "import app.utils\napp.utils.f()\npatch('app.utils.f')\n",
            "README.md": "See app/utils.py, not myapp/utils.py.\n",
        }
    )
    assert changed(move_file(version, "app/utils.py", "app/lib/text.py")) == {
        "app/lib/__init__.py": "",
        "app/lib/text.py": "from .. import db\nfrom ..db import x\ndef f(): ...\n",
        "app/a.py": "from . import db\nfrom .lib import text\nfrom .lib.text import f\ntext.f()\n",
        "tests/test_a.py": "import app.lib.text\napp.lib.text.f()\npatch('app.lib.text.f')\n",
        "README.md": "See app/lib/text.py, not myapp/utils.py.\n",
    }


def test_a_top_level_module_is_not_confused_with_a_word():
    version = project(
        {
            "utils.py": "def f(): ...\n",
            "a.py": "import utils\nutils.f(x.utils)  # utils\npatch('utils.f')\n",
        }
    )
    after = move_file(version, "utils.py", "helpers.py")
    assert after.text("a.py") == "import helpers\nhelpers.f(x.utils)  # utils\npatch('helpers.f')\n"
    assert after.moved == {"helpers.py": "utils.py"}


@pytest.mark.parametrize(
    ("old", "importer", "new", "module"),
    [
        ("a.py", "m.py", "lib/a.py", "lib.a"),
        ("a.py", "m.py", "src/a.py", "src.a"),
        ("tools/a.py", "tools/m.py", "tools/b.py", "b"),
        ("tools/a.py", "tests/m.py", "tools/b.py", "b"),
        ("src/a.py", "tests/m.py", "src/deep/b.py", "deep.b"),
    ],
)
def test_a_module_is_named_from_the_search_path_that_is_in_use(old, importer, new, module):
    version = project({old: "def f(): ...\n", importer: "from a import f\n"})
    expected = f"from {module} import f\n"
    assert move_file(version, old, new).text(importer) == expected
    assert move_definitions(version, old, ["f"], new).text(importer) == expected


def test_a_script_keeps_each_importer_s_manner():
    version = project(
        {
            "src/a.js": "const b = require('./b')\nrequire('fs')\n",
            "src/b.js": 'import { f } from "./a.js"\njest.mock("./a")\n',
            "package.json": '{"main": "./src/a.js"}',
        }
    )
    assert changed(move_file(version, "src/a.js", "lib/c.js")) == {
        "lib/c.js": "const b = require('../src/b')\nrequire('fs')\n",
        "src/b.js": 'import { f } from "../lib/c.js"\njest.mock("../lib/c")\n',
        "package.json": '{"main": "./lib/c.js"}',
    }


def test_a_function_moves_with_its_helpers_and_imports():
    version = project(
        {
            "utils.py": UTILS,
            "a.py": "from utils import noon, parse_day as p  # why\n",
            "b.py": "import utils\n\nutils.parse_day('')\npatch('utils.parse_day')\n",
            "c.py": "def f():\n    from utils import (\n        noon,\n        parse_day,\n    )\n",
        }
    )
    assert changed(move_definitions(version, "utils.py", ["parse_day"], "dates.py")) == {
        "utils.py": '"""Odds and ends."""\n\nimport os\nfrom datetime import time\n\n\n'
        + UTILS[UTILS.index("def noon") :],
        "dates.py": "import re\nfrom datetime import date\n\n"
        + UTILS[UTILS.index("PATTERN") : UTILS.index("\n\ndef noon")],
        "a.py": "from utils import noon  # why\nfrom dates import parse_day as p\n",
        "b.py": "import dates\n\ndates.parse_day('')\npatch('dates.parse_day')\n",
        "c.py": "def f():\n    from utils import (\n        noon,\n    )\n"
        "    from dates import parse_day\n",
    }


def test_what_both_files_use_goes_along_rather_than_make_a_cycle():
    version = project({"a.py": "def h(): ...\n\n\ndef f(): h()\n\n\ndef g(): f(), h()\n"})
    assert changed(move_definitions(version, "a.py", ["f"], "b.py")) == {
        "a.py": "from b import f, h\n\n\ndef g(): f(), h()\n",
        "b.py": "def h(): ...\n\n\ndef f(): h()\n",
    }


def test_a_definition_lands_above_its_first_use_in_an_existing_file():
    version = project({"a.py": "def f(): ...\n", "b.py": "import os\nfrom a import f\n\nX = f()\n"})
    after = move_definitions(version, "a.py", ["f"], "b.py")
    assert after.text("b.py") == "import os\n\n\ndef f(): ...\n\n\nX = f()\n"


def test_commonjs_definitions():
    version = project(
        {
            "a.js": "const fs = require('fs');\n\nfunction f() { fs.x(); }\n\n"
            "function g() { f(); }\n\nmodule.exports = { f, g };\n",
            "t.js": "const { f, g } = require('./a');\n",
            "u.js": "const a = require('./a');\na.f();\n",
        }
    )
    assert changed(move_definitions(version, "a.js", ["f"], "b.js")) == {
        "a.js": "const { f } = require('./b');\n\nfunction g() { f(); }\n\n"
        "module.exports = { g };\n",
        "b.js": "const fs = require('fs');\n\nfunction f() { fs.x(); }\n\n"
        "module.exports = { f };\n",
        "t.js": "const { g } = require('./a');\nconst { f } = require('./b');\n",
        "u.js": "const b = require('./b');\nb.f();\n",
    }


def test_es_module_definitions():
    version = project(
        {
            "a.ts": "const N = 1\n\nexport const f = () => N\n\nexport const g = () => N\n",
            "index.ts": "export * from './a'\n",
            "t.ts": "import { f as h } from './a'\n",
        }
    )
    assert changed(move_definitions(version, "a.ts", ["f"], "b.ts")) == {
        "a.ts": "export const N = 1\n\nexport const g = () => N\n",
        "b.ts": "import { N } from './a'\n\nexport const f = () => N\n",
        "index.ts": "export * from './a'\nexport { f } from './b'\n",
        "t.ts": "import { f as h } from './b'\n",
    }


@pytest.mark.parametrize(
    ("name", "new", "message"),
    [
        ("absent", "c.py", "no top-level definition"),
        ("f", "b.py", "already means"),
        ("f", "c.js", "only between"),
        ("f", "../c.py", "inside the project"),
        ("f", "my-file.py", "can't import"),
        ("bump", "c.py", "is assigned to"),
    ],
)
def test_refusals(name, new, message):
    text = "n = 0\ndef f(): ...\ndef g(): return n\ndef bump():\n    global n\n    n += 1\n"
    with pytest.raises(AgentError, match=message):
        move_definitions(project({"a.py": text, "b.py": "f = 1\n"}), "a.py", [name], new)
