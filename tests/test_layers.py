"""The import graph of the package: layers, cycles, and what kernels may refer to."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
TESTS_DIRECTORY = Path(__file__).parent
# Lowest first. A module belongs to the layer of its longest listed prefix.
LAYERS = [
    ["fdus.utils"],
    ["fdus.data"],
    ["fdus.trees"],
    ["fdus.features"],
    ["fdus.columns"],
    ["fdus.data.files", "fdus.data.inputs", "fdus.datasets"],
    ["fdus.history"],
    ["fdus.members"],
    ["fdus.model"],
    ["fdus.boundary"],
    ["fdus.paper"],
    ["fdus.serving"],
    ["fdus.baselines"],
    ["fdus.evaluation", "fdus.metrics"],
    ["fdus.report"],
    ["fdus"],
    ["fdus.cli", "fdus.__main__"],
]


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {
    get_module_name(path): ast.parse(path.read_text("utf-8"))
    for path in SOURCE_DIRECTORY.rglob("*.py")
}


def find_imported_names(tree):
    """Yield each dotted name that is imported, at any depth, also by `import_module`."""
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                assert not node.level, "Relative imports would escape this test."
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Call(args=[ast.Constant(str(name)), *_]):
                if ast.unparse(node.func).endswith(("import_module", "__import__")):
                    yield name


def find_longest_prefix(name, prefixes):
    return max((p for p in prefixes if f"{name}.".startswith(f"{p}.")), key=len, default=None)


def build_import_graph(modules):
    return {
        module: {find_longest_prefix(name, modules) for name in find_imported_names(tree)}
        - {None, module}
        for module, tree in modules.items()
    }


def assert_acyclic(modules):
    TopologicalSorter(build_import_graph(modules)).prepare()


def test_imports_have_no_cycle():
    assert len(MODULES) > 50
    assert_acyclic(MODULES)


@pytest.mark.parametrize(
    "source",
    [
        "import app.a",
        "from app import a",
        "if TYPE_CHECKING:\n    from app.a import A",
        "def load():\n    from app.a import A",
        "def load():\n    return import_module('app.a').A",
    ],
)
def test_cycle_is_detected_through_any_kind_of_import(source):
    with pytest.raises(CycleError):
        assert_acyclic({"app.a": ast.parse("from app.b import B"), "app.b": ast.parse(source)})


def test_no_module_imports_from_higher_layer():
    layers = {prefix: index for index, layer in enumerate(LAYERS) for prefix in layer}
    layer_by_module = {module: layers[find_longest_prefix(module, layers)] for module in MODULES}
    upward_imports = [
        f"{module} imports {imported}"
        for module, imports in build_import_graph(MODULES).items()
        for imported in imports
        if layer_by_module[imported] > layer_by_module[module]
    ]
    assert upward_imports == []


def test_only_public_scikit_learn_is_imported():
    names = {name for tree in MODULES.values() for name in find_imported_names(tree)}
    private_names = {name for name in names if name.startswith("sklearn.") and "._" in name}
    assert private_names <= {"sklearn.utils._safe_indexing"}  # Documented, despite its name.


def test_kernels_use_nothing_from_other_modules():
    """Numba freezes such values, and its cache only notices changes to the kernel's own file."""
    references, kernel_count = [], 0
    for module, tree in MODULES.items():
        imported = {
            alias.asname or alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fdus")
            for alias in node.names
        }
        for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            if any("kernel" in ast.unparse(decorator) for decorator in function.decorator_list):
                kernel_count += 1
                nodes = (node for statement in function.body for node in ast.walk(statement))
                used = {node.id for node in nodes if isinstance(node, ast.Name)}
                references += [f"{module}.{function.name}: {name}" for name in used & imported]
    assert kernel_count > 20
    assert references == []


def test_each_test_directory_mirrors_a_package():
    directories = {path.parent for path in TESTS_DIRECTORY.rglob("test_*.py")}
    names = {".".join(["fdus", *path.relative_to(TESTS_DIRECTORY).parts]) for path in directories}
    assert names <= MODULES.keys()
