"""Private Ray names stay in ray_compat.py, which is cheap to import."""

import ast
import subprocess
import sys

import pytest
from helpers import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "tfscale"
COMPAT_PATH = PACKAGE_DIRECTORY / "distributed" / "ray_compat.py"
NAMED_TUPLE_ATTRIBUTES = {"_asdict", "_fields", "_replace"}
# These have no underscore, but they expose Ray's private classes.
INTERNAL_ATTRIBUTES = {"backend_cls", "custom_execution_callback_classes"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def list_imported_names(tree):
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def is_private_attribute(node):
    if node.attr in INTERNAL_ATTRIBUTES:
        return True
    if node.attr in NAMED_TUPLE_ATTRIBUTES or ast.unparse(node.value) in ("self", "cls"):
        return False
    return is_private(node.attr)


def find_private_ray_names(source):
    """In a module that imports Ray, any object other than `self` may be one of Ray's."""
    tree = ast.parse(source)
    ray_imports = [name for name in list_imported_names(tree) if name.split(".")[0] == "ray"]
    if not ray_imports:
        return []
    names = [name for name in ray_imports if any(map(is_private, name.split(".")))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private_attribute(node):
            names.append(node.attr)
        elif isinstance(node, ast.keyword) and node.arg and is_private(node.arg):
            names.append(node.arg)
    return names


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import ray._private.state", ["ray._private.state"]),
        ("from ray.data._internal import stats", ["ray.data._internal.stats"]),
        ("from ray import _raylet", ["ray._raylet"]),
        ("import ray; ray._private", ["_private"]),
        ("import ray; dataset._plan", ["_plan"]),
        ("import ray; ray.init(_temp_dir='x')", ["_temp_dir"]),
        ("import ray; config.backend_cls", ["backend_cls"]),
        ("import ray; ray.__version__; self._cache; batch._replace()", []),
        ("model._cache", []),
    ],
)
def test_find_private_ray_names_detects_each_form(source, expected):
    assert find_private_ray_names(source) == expected


def test_only_ray_compat_uses_private_ray_names():
    names_by_path = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        names = find_private_ray_names(path.read_text(encoding="utf-8"))
        if names:
            names_by_path[path] = names
    assert names_by_path.pop(COMPAT_PATH)
    assert names_by_path == {}


def test_importing_local_cluster_imports_neither_ray_nor_torch():
    script = "import sys, tfscale.distributed.local_cluster; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tfscale.distributed.ray_compat" in module_names
    assert "ray" not in module_names
    assert "torch" not in module_names
