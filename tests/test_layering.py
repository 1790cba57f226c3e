"""Imports run one way along the pipeline."""

import ast
import subprocess
import sys
from pathlib import Path

import jitlens

ROOT = Path(jitlens.__file__).parent
# Each layer may import those before it. Passes come after `loops`, whose costs and schedules they consult, and
# `settings` after the passes, which are its options. The tracer knows the decorator in order to see through it,
# and native entry points check the tracer's guards.
LAYERS = (
    "errors counters ir ops loops placement passes settings pickling decorator tracing numpy_api cpu cuda "
    "runtime tensors random records __init__".split()
)
# The decorator loads the compiler at its first call, so that importing jitlens is quick.
LAZY = {
    ("decorator", "runtime"),
    ("decorator", "records"),
    ("numpy_api", "cpu"),
    ("placement", "cpu"),
    ("placement", "cuda"),
}
REQUIRED = {"numpy", "llvmlite"}


def imports():
    """The layer of each import in the toolkit, the module that it names, and whether it runs at import time."""
    for path in ROOT.rglob("*.py"):
        tree, layer = ast.parse(path.read_text()), path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path, layer, (prefix + alias.name).split("."), node in tree.body


def test_every_module_has_a_layer():
    assert {layer for _, layer, _, _ in imports()} <= set(LAYERS)


def test_no_layer_imports_a_later_one():
    backwards = [
        f"{path.relative_to(ROOT)} imports {'.'.join(module)}"
        for path, layer, module, eager in imports()
        if module[0] == "jitlens"
        and len(module) > 1
        and LAYERS.index(module[1]) > LAYERS.index(layer)
        and module[1:3] != ["placement", "devices"]  # only names, which every layer needs
        and (eager or (layer, module[1]) not in LAZY)
    ]
    assert not backwards


def test_the_toolkit_needs_only_numpy_and_llvmlite():
    outside = {
        (layer, module[0], eager)
        for _, layer, module, eager in imports()
        if module[0] not in {*sys.stdlib_module_names, *REQUIRED, "jitlens"}
    }
    assert {entry for entry in outside if entry[0] != "cuda"} == {("__init__", "jitlens_widgets", False)}
    assert not [entry for entry in outside if entry[2]]


def test_importing_jitlens_loads_neither_llvm_nor_the_notebook():
    code = "import sys, jitlens; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"llvmlite", "IPython", "ipywidgets", "anywidget", "matplotlib", "graphviz", "jitlens_widgets"}
    assert not heavy & set(loaded.split())
