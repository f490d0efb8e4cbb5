from mpimr._base.types import Array, Column
from mpimr._ext.text import Text

def render(
    columns: list[Column],
    separator: bytes,
    *,
    csv: bool = False,
    guard: bool = False,
    refuse: bytes = b"",
    missing: bytes = b"",
) -> tuple[Array, int]: ...
def render_json(columns: list[Column], names: Text) -> Array: ...
