"""Rules for the package's source that ruff, mypy and import-linter do not check."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from helpers import REPOSITORY_ROOT

from tfscale.models.registry import get_architectures


def parse_modules():
    trees = {}
    for path in (REPOSITORY_ROOT / "tfscale").rglob("*.py"):
        components = path.relative_to(REPOSITORY_ROOT).with_suffix("").parts
        trees[".".join(components).removesuffix(".__init__")] = ast.parse(path.read_text())
    return trees


MODULES = parse_modules()


def iter_nodes(tree, node_type):
    return (node for node in ast.walk(tree) if isinstance(node, node_type))


def list_imported_modules(tree):
    """Include the imports inside functions and under TYPE_CHECKING."""
    names = [alias.name for node in iter_nodes(tree, ast.Import) for alias in node.names]
    for node in iter_nodes(tree, ast.ImportFrom):
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            names.append(submodule if submodule in MODULES else node.module)
    return [name for name in names if name in MODULES]


def test_no_import_cycle():
    graph = {name: list_imported_modules(tree) for name, tree in MODULES.items()}
    # This raises CycleError, which names the modules.
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_class_names_are_unique():
    counts = Counter(
        node.name for tree in MODULES.values() for node in iter_nodes(tree, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_only_models_and_training_test_the_architecture():
    """No other module compares with an architecture's name, or tests a network's class."""
    network_classes = {"Network", "SignalNetwork"}
    for architecture in get_architectures().values():
        network_classes.add(architecture.network_class.rpartition(":")[2])
    violations = []
    for name, tree in MODULES.items():
        if name.startswith(("tfscale.models", "tfscale.training")):
            continue
        for node in iter_nodes(tree, (ast.Compare, ast.MatchValue)):
            constants = {constant.value for constant in iter_nodes(node, ast.Constant)}
            if constants & get_architectures().keys():
                violations.append(f"{name}:{node.lineno}")
        for node in iter_nodes(tree, ast.Call):
            if ast.unparse(node.func) in ("isinstance", "issubclass"):
                class_names = {child.id for child in iter_nodes(node.args[1], ast.Name)}
                if class_names & network_classes:
                    violations.append(f"{name}:{node.lineno}")
    assert violations == []
