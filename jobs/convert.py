import mpimr as mr
from mpimr._kinds.blocks.copying import CopyJob


@CopyJob
def convert() -> mr.Pool:
    """The same matrix in another format, so that slow text is parsed only once."""
    return mr.Pool("max", window=1)
