"""What a release made public keeps working."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

from promises import surface

import rollick


def test_the_public_surface_is_the_pinned_one():
    """A line may gain an optional parameter at its end. Nothing may go, move or change its default."""
    assert list(surface.lines()) == surface.PINNED.read_text(encoding="utf-8").splitlines()


def test_help_imports_neither_torch_nor_an_extra():
    code = (
        "import sys, contextlib, rollick.cli\n"
        "with contextlib.suppress(SystemExit): rollick.cli.main(['train', '--help'])\n"
        "print(sorted({'torch', 'transformers', 'ray', 'PIL', 'wandb'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n[]\n")


def test_imports_point_one_way():
    """Between the top-level modules and packages."""
    root = Path(rollick.__file__).parent
    graph = {path.stem: set() for path in root.iterdir() if not path.name.startswith("_")}
    for path in root.rglob("*.py"):
        own = Path(path.relative_to(root).parts[0]).stem
        for node in ast.walk(ast.parse(path.read_bytes())) if own in graph else ():
            if isinstance(node, ast.ImportFrom) and (parts := str(node.module).split("."))[0] == "rollick":
                graph[own] |= set(parts[1:2] or [each.name for each in node.names]) - {own}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("records") < order.index("methods") < order.index("loop") < order.index("cli")
