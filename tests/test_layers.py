"""Imports point down the layers and form no circle. Those inside functions count too."""

import ast
import graphlib
import re

import pytest

from harness import ROOT
from mpimr._io import registry

PACKAGE = ROOT / "src" / "mpimr"
LAYERS = [  # from the top. Folders that share a layer do not import each other
    ["_cli"],
    ["_web"],
    ["_tools"],
    ["jobs"],
    ["__init__"],
    ["_api"],
    ["_kinds"],
    ["_launch", "_recovery"],
    ["_report"],
    ["_io"],
    ["_engine"],
    ["_comm"],
    ["_base"],
    ["_ext", "_version"],
]
DEPTH = {name: depth for depth, layer in enumerate([["__main__"], *LAYERS]) for name in layer}


def modules():
    for folder, prefix in ((PACKAGE, []), (ROOT / "jobs", ["jobs"])):
        for path in [*folder.rglob("*.py"), *folder.rglob("*.pyi")]:
            parts = [*prefix, *path.relative_to(folder).with_suffix("").parts]
            yield ".".join(["mpimr", *parts]).removesuffix(".__init__"), path


MODULES = dict(modules())


def imported_by(path):
    if path.suffix == ".pyi":  # a stub of an extension, which never runs
        return
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


IMPORTS = {name: set(imported_by(path)) for name, path in MODULES.items()}
IMPORTS["mpimr._io.registry"] |= {f"mpimr._io.formats.{name}" for name in registry._MODULES}


def folder_of(module):
    return [*module.split("."), "__init__"][1]


def test_imports_point_down():
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others & MODULES.keys()
        if folder_of(other) != folder_of(module)
        and DEPTH[folder_of(other)] <= DEPTH[folder_of(module)]
    ]
    assert not upward


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()  # its error lists the circle


def test_few_modules_lie_loose():
    assert len([*PACKAGE.glob("*.py")]) <= 4


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("mpi4py", ["mpimr._comm.mpi"]),
        ("h5py", ["mpimr._io.formats.hdf5", "mpimr._web.references"]),
        ("tifffile", ["mpimr._io.formats.tiff"]),
        ("netCDF4", ["mpimr._io.formats.netcdf"]),
        ("rasterio", ["mpimr._io.formats.raster"]),
        ("pyproj", ["mpimr._io.crs"]),
        ("zarr", ["mpimr._io.formats.zarr"]),
    ],
)
def test_a_library_stays_in_its_place(library, homes):
    users = [
        name for name, others in IMPORTS.items() if library in {o.split(".")[0] for o in others}
    ]
    assert users and all(name.startswith(tuple(homes)) for name in users)


def test_the_architecture_page_lists_the_layers_in_order():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition("## Layers")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)/`", table, re.MULTILINE)
    folders = [name for layer in LAYERS for name in layer if name not in ("__init__", "_version")]
    assert listed == folders
