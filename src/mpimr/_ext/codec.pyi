from collections.abc import Sequence

from mpimr._ext.text import Text
from mpimr._types import Column, Field

def pack(columns: list[Column], count: int) -> Text: ...
def unpack(rows: Text, fields: Sequence[Field], whole: bool = True) -> list[Column]: ...
