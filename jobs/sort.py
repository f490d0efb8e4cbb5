from collections.abc import Iterator

import mpimr as mr


@mr.job(input=mr.lines(bytes), batch=True, columns=["key"], suffix=".txt")
def sort(lines: mr.Text) -> Iterator[tuple[mr.Text, None]]:
    """Sort lines by their bytes, as `LC_ALL=C sort` does."""
    yield lines, None
