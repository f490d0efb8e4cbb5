from mpimr._base.types import Array, Column

def render(
    columns: list[Column],
    separator: bytes,
    *,
    csv: bool = False,
    guard: bool = False,
    refuse: bytes = b"",
) -> tuple[Array, int]: ...
