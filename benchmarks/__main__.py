"""`python -m benchmarks` lists the benchmarks, and `python -m benchmarks NAME …` runs one."""

import ast
import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def summaries() -> dict[str, str]:
    """Returns the first line of each benchmark's docstring. Importing them would load torch."""
    scripts = {path.stem: path for path in FOLDER.glob("[!_]*.py")}
    scripts |= {path.parent.name: path for path in FOLDER.glob("*/__main__.py")}
    sources = {name: path.read_text() for name, path in sorted(scripts.items())}
    return {
        name: (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
        for name, source in sources.items()
        if '__name__ == "__main__"' in source
    }


def main(arguments: list[str]) -> int:
    known = summaries()
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: python -m benchmarks NAME [--help | FLAGS]\n")
        for name, summary in known.items():
            print(f"{name:<15}{summary}")
        return 0
    name, *flags = arguments
    if name not in known:
        print(f"There is no benchmark {name!r}. Choose from {', '.join(known)}.", file=sys.stderr)
        return 2
    return os.execv(sys.executable, [sys.executable, "-m", f"benchmarks.{name}", *flags])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
