from mpimr._base.types import Array
from mpimr._ext.text import Text

def band_hashes(texts: Text, shingle: int, bands: int, rows: int) -> Array: ...
