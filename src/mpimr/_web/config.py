"""The server's settings."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from mpimr._base.options import at_least, convert_fields
from mpimr._base.units import parse_size


def _port(value: Any) -> int:
    if not str(value).isdecimal() or int(value) > 65535:
        raise ValueError("a port from 0 to 65535")
    return int(value)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Each field is a flag of `mpimr serve`."""

    root: Annotated[Path, "the folder whose files jobs may read"]
    state: Annotated[
        Path | None, "the folder of the queue and the results (default: ROOT/.mpimr-serve)"
    ] = None
    host: Annotated[str, "the address to listen on"] = "127.0.0.1"
    port: Annotated[int, _port, "the port to listen on; 0 takes a free one"] = 8642
    https: Annotated[bool, "users come through a proxy that speaks HTTPS"] = False

    ranks: Annotated[
        int | None, at_least(1), "the most ranks of all running jobs (default: the cores)"
    ] = None
    memory_per_rank: Annotated[
        int | None, parse_size, "each rank's budget for data (default: half of its share)"
    ] = None
    policy: Annotated[
        Literal["fair", "fifo"], "users take turns, or first come is first served"
    ] = "fair"
    queue_limit: Annotated[int, at_least(1), "the most jobs that may wait"] = 200
    user_queue_limit: Annotated[int, at_least(1), "the most that may wait for one user"] = 50

    job: Annotated[
        list[str] | None, "also offer this job: file.py[:name] or module:name; may be repeated"
    ] = None
    allow_text: Annotated[
        list[str] | None, "this option takes any text: it is never a path or a command"
    ] = None

    slurm: Annotated[bool, "start jobs through `mpimr submit`"] = False
    submit_option: Annotated[
        list[str] | None, "a flag for `mpimr submit`, as in --submit-option=--partition=short"
    ] = None

    def __post_init__(self) -> None:
        convert_fields(self)
        object.__setattr__(self, "root", self.root.resolve())
        object.__setattr__(self, "state", self.state and self.state.resolve())

    @property
    def state_dir(self) -> Path:
        return self.state or (self.root / ".mpimr-serve").resolve()

    @property
    def max_ranks(self) -> int:
        return self.ranks or os.cpu_count() or 1
