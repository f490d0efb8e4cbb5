"""`temporary=True`: a result in a hidden folder, which goes once no rank refers to the result."""

import os
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mpimr._api.result import Result
from mpimr._comm import leftovers
from mpimr._comm.world import World


def for_a_while(run: Callable[..., Result], name: str, world: World) -> Result:
    """The folder is in the working one, which all ranks can reach if any is. Collective."""
    folder = world.once(lambda: os.path.abspath(tempfile.mkdtemp(".result", ".mpimr-", os.curdir)))
    claim = Path(folder, f"{world.rank}.claim")
    with suppress(OSError):  # a host that does not see the folder cannot read the result either
        claim.touch()
    try:
        result = run(output=os.path.join(folder, name))
    except BaseException:
        leftovers.remove([folder])
        raise
    weakref.finalize(result, _release, claim, os.getpid())
    return result


def _release(claim: Path, process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        claim.unlink(missing_ok=True)
        if not any(claim.parent.glob("*.claim")):
            leftovers.remove([str(claim.parent)])
