"""The rasters that GDAL reads, through rasterio: GeoTIFF, ESRI's .asc, .vrt, PNG, GRIB and more."""

from mpimr._formats.format import Format
from mpimr._formats.raster.reader import open_raster

FORMAT = Format(
    name="raster",
    read=open_raster,
    reading_library="rasterio",
    library="rasterio",
    extra="raster",
)
