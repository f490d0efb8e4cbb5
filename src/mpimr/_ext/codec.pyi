from collections.abc import Sequence

from mpimr._base.types import Column, Field
from mpimr._ext.text import Text

def pack(columns: list[Column], count: int) -> Text: ...
def unpack(rows: Text, fields: Sequence[Field], whole: bool = True) -> list[Column]: ...
