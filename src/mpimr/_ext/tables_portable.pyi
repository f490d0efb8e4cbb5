from mpimr._base.types import Array
from mpimr._ext.text import Text

class Parser:
    def parse(
        self, text: bytes | bytearray | Array, size: int
    ) -> list[tuple[Array | Text, Array | None]] | None: ...

class CsvParser(Parser):
    def __init__(
        self,
        width: int,
        columns: dict[int, tuple[str, tuple[str, ...], bool]],
        *,
        separator: bytes,
        point: bytes,
        comments: bytes,
        quoted: bool,
        sparse: bool,
        guessed: bool,
        pointed: bool,
    ) -> None: ...

class JsonParser(Parser):
    def __init__(
        self, roles: str, paths: dict[tuple[bytes, ...], int], *, guessed: bool, closed: bool
    ) -> None: ...

def scan_quotes(text: bytes | bytearray | Array, size: int, separator: int) -> int: ...
def split_words(text: Array, spans: Array) -> tuple[int, int]: ...
