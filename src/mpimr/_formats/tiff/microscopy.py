"""The axes and the voxel size of a stack of pages, as ImageJ and OME describe them."""

import math
from dataclasses import replace
from typing import Any

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.labels import Picture, Voxel
from mpimr._base.errors import Error

_AXES = {"T": "time", "Z": "z", "C": "channel", "S": "band", "Y": "y", "X": "x"}  # tifffile's
_LETTERS = {name: letter for letter, name in _AXES.items()}
_OF_OME = {
    "x": "PhysicalSizeX",
    "y": "PhysicalSizeY",
    "z": "PhysicalSizeZ",
    "time": "TimeIncrement",
}
_WHITE_AT_0, _RGB, _PALETTE = 0, 2, 3  # values of the tag Photometric
_ALPHAS = 1, 2  # of ExtraSamples
_STRAIGHT_LINE = 0  # of the functions by which ImageJ calibrates values


def axes_of(image: Any, planes: int, samples: int) -> dict[str, int]:
    """Those that the file describes, if it has all their planes. A pixel's samples are bands."""
    sides = {"y": image.keyframe.imagelength, "x": image.keyframe.imagewidth}
    leading = [pair for pair in zip(image.axes, image.shape, strict=True) if pair[0] not in "SYX"]
    if math.prod(size for _, size in leading) * samples != planes:
        leading = [("Q", planes // samples)]
    names = (
        [f"axis_{n}" for n in range(len(leading))]
        if leading[1:]
        else ["page" if samples > 1 else "band"]
    )
    named = {
        _AXES.get(axis, name): size for (axis, size), name in zip(leading, names, strict=False)
    }
    named |= {"band": samples} if samples > 1 else {}
    return {axis: size for axis, size in named.items() if size > 1} | sides


def picture_of(page: Any, is_stack: bool) -> Picture:
    extras = ["alpha" if extra in _ALPHAS else "undefined" for extra in page.extrasamples]
    own = ["red", "green", "blue"] if page.photometric == _RGB else []
    colours = (*own, *["undefined"] * (page.samplesperpixel - len(own + extras)), *extras)
    picture = Picture(
        colours if len(colours) > 1 else (), page.colormap if page.photometric == _PALETTE else None
    )
    picture = replace(picture, is_inverted=page.photometric == _WHITE_AT_0)
    if page.is_ome:
        return replace(picture, pages="ome", voxel=_voxel_of_ome(page.description))
    if page.is_imagej:
        return replace(picture, pages="imagej", voxel=_voxel_of_imagej(page))
    return replace(picture, pages="plain") if is_stack else picture


def _voxel_of_ome(description: str) -> Voxel:
    from xml.etree import ElementTree

    pixels = ElementTree.fromstring(description).find(".//{*}Pixels")
    said = {} if pixels is None else pixels.attrib
    return {
        axis: (
            float(said[key]),
            said.get(f"{key}Unit", "s" if axis == "time" else "\N{MICRO SIGN}m"),
        )
        for axis, key in _OF_OME.items()
        if key in said
    }


def _voxel_of_imagej(page: Any) -> Voxel:
    said, voxel = page.parent.imagej_metadata, {}
    if unit := said.get("unit"):
        sizes = *(1 / (per_unit or 1) for per_unit in page.resolution), said.get("spacing", 1)
        voxel = {
            a: (float(size), said.get(f"{a}unit", unit))
            for a, size in zip("xyz", sizes, strict=True)
        }
    if "finterval" in said:
        voxel["time"] = float(said["finterval"]), said.get("tunit", "sec")
    return voxel


def scaling_of(path: str, page: Any) -> tuple[tuple[float, float], ...]:
    """ImageJ's calibration, by which it also stores signed integers of 16 bits."""
    if "cf" not in (said := page.parent.imagej_metadata or {}):
        return ()
    if said["cf"] != _STRAIGHT_LINE:
        raise Error(f"{path} is calibrated by a curve; convert it to 32 bits in ImageJ")
    return ((float(said.get("c1", 1)), float(said.get("c0", 0))),)


def description_of(form: ArrayForm, is_ome: bool) -> dict[str, Any]:
    """The arguments of `tifffile.imwrite` that describe a result's pages."""
    import tifffile

    assert form.labels and form.labels.picture
    picture, voxel = form.labels.picture, form.labels.picture.voxel
    letters = [_LETTERS.get(axis, "Q") for axis in form.labels.axes]
    axes = "".join(letters) if picture.colours else "".join(letters).replace("S", "Q")
    is_known = "Q" not in axes and (form.dtype.kind == "f" or form.dtype.itemsize < 8)
    sides = (
        {"resolution": (1 / voxel["x"][0], 1 / voxel["y"][0]), "resolutionunit": 1}
        if voxel.keys() >= {*"xy"}
        else {}
    )
    if picture.pages == "imagej" and not is_ome and is_known and "S" not in axes:
        names = {"x": (None, "unit"), "y": (None, "yunit"), "z": ("spacing", "zunit")}
        names["time"] = "finterval", "tunit"
        said = {
            key: it
            for axis in voxel
            for key, it in zip(names[axis], voxel[axis], strict=True)
            if key
        }
        text = tifffile.imagej_description(form.shape, axes, rgb=False, **said)
        return sides | {"description": text.encode("ascii", "backslashreplace"), "metadata": None}
    if (is_ome or picture.pages != "plain") and is_known:
        said = {
            _OF_OME[axis] + end: it
            for axis in voxel
            for end, it in zip(("", "Unit"), voxel[axis], strict=True)
        }
        return {"ome": True, "metadata": {"axes": axes, **said}}
    return sides | {"ome": False, "metadata": {"axes": axes} | ({"voxel": voxel} if voxel else {})}
