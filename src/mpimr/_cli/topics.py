"""Which options the help of a job shows, and under what heading."""

from mpimr._base.options import Option
from mpimr._base.reading import TABLE_FLAGS
from mpimr._kinds.job import Job

_COMMON = "ranks", "memory_per_rank", "checkpoint", "report", "overwrite", "quiet"
_TOPICS = {
    "cells and no-data": (
        *("shape", "left_shape", "right_shape", "index_base", "symmetric"),
        *("missing", "duplicates", "nodata", "scale"),
    ),
    "the result": (
        "dtype",
        "round",
        "output_nodata",
        "compress",
        "chunks",
        "sparse",
        "keep_formulas",
        "incremental",
    ),
    "parts and axes": ("select", "variables", "transpose", "transpose_left", "transpose_right"),
    "reading": ("input_format", "encoding", "encoding_errors", "max_bad_records"),
    "the layout of text": (*TABLE_FLAGS, "columns", "tag"),
    "ranks and memory": (
        *("hosts", "config", "map_ranks", "reduce_ranks", "scratch", "split_size"),
        *("no_combine", "no_locality", "speculate", "algorithm"),
    ),
    "recovery": ("checkpoint_every", "time_limit", "retries", "silence_limit", "task_timeout"),
    "trying and measuring": ("limit", "profile", "stats"),
}
_TOPIC_OF = {name: topic for topic, names in _TOPICS.items() for name in names}


def heading(option: Option, title: str, job: Job | None, shows_all: bool) -> str | None:
    """None hides an option, which is accepted all the same. `title` says whose it is."""
    if title == "job" and job and option.name in job._own_options():
        return "job options"
    if title not in ("job", "engine"):
        return f"{title} options"
    if option.name in _COMMON:
        return "engine options"
    if not shows_all or (title == "engine" and job and option.name in job._ignores()):
        return None
    return _TOPIC_OF[option.name]
