"""Has GDAL spell a result's place and meaning as a GeoTIFF's tags, by writing one pixel of it."""

from typing import Any

from mpimr._arrays import crs
from mpimr._arrays.form import ArrayForm
from mpimr._base.errors import Error
from mpimr._formats.raster.gdal import using_gdal


def model_of(form: ArrayForm, path: str, bands: int) -> bytes | None:
    """A TIFF that has the tags which the result needs. None if it needs none."""
    labels, place = form.labels, form.place and crs.resolved(form.place)
    traits: dict[str, Any] = {}
    if labels:
        scaling = labels.scaling * (bands // max(len(labels.scaling), 1))
        traits |= dict(zip(("scales", "offsets"), zip(*scaling, strict=True), strict=False))
        named = labels.along(-3) if len(labels.axes) == 3 else None
        names = named.load().tolist() if named else labels.bands
        are_names = len(names) == bands and all(isinstance(name, str) for name in names)
        traits |= {"descriptions": names} if are_names else {}
        traits |= (
            {"units": [str(labels.attributes["units"])] * bands}
            if "units" in labels.attributes
            else {}
        )
    if not (place or traits):
        return None
    # With no sidecar to put it in, GDAL leaves out a system that the tags cannot hold.
    with using_gdal(path, GDAL_PAM_ENABLED="NO") as rasterio, rasterio.MemoryFile() as memory:
        where: dict[str, Any] = {"crs": place.system} if place else {}
        if place and place.affine is not None:
            where["transform"] = rasterio.Affine(*place.affine.ravel())
        elif place and place.points is not None:
            point = rasterio.control.GroundControlPoint
            where["gcps"] = [point(row, col, *rest) for col, row, *rest in place.points.tolist()]
            where["crs"] = where["crs"] or rasterio.CRS()
        layout = {"width": 1, "height": 1, "count": bands, "dtype": "uint8"}
        with memory.open(driver="GTiff", photometric="minisblack", **layout, **where) as model:
            for name, value in traits.items():
                setattr(model, name, value)
        with memory.open() as model:
            if place and place.system and not (model.crs or model.gcps[1]):
                raise Error(
                    f"{path} cannot hold the input's coordinate system, "
                    f"{crs.name_of(str(place.system))}; write .nc or .zarr"
                )
        return memory.read()
