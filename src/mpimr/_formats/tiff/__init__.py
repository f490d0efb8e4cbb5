"""TIFF. GDAL reads a raster, and tifffile reads a stack of pages and writes both."""

from mpimr._formats.format import Format
from mpimr._formats.tiff.reader import open_tiff
from mpimr._formats.tiff.writer import open_sink

FORMAT = Format(
    name="tiff",
    read=open_tiff,
    reading_library="tifffile",
    suffixes=(".tif",),
    aliases=(".tiff",),
    compresses_chunks=True,
    tile=(256, 256),
    matrix_sink=open_sink,
    library="tifffile",
    extra="tiff",
)
