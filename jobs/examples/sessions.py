"""Sessions from a web server's access log, by a reducer that walks each user's events in order.

mpimr run mpimr.jobs.examples.sessions:sessions "logs/access.log*" -o sessions.parquet
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

import mpimr as mr

ENTRY = re.compile(r"(\S+) \S+ \S+ \[([^]]+)\]")  # how Apache and nginx start a line


def split_at_pauses(
    user: str, times: Iterator[datetime], *, pause_minutes: float = 30
) -> Iterator[tuple[str, tuple[datetime, datetime, int]]]:
    pause = timedelta(minutes=pause_minutes)
    start = end = next(times)
    hits = 1
    for time in times:
        if time - end > pause:
            yield user, (start, end, hits)
            start, hits = time, 0
        end, hits = time, hits + 1
    yield user, (start, end, hits)


@mr.job(
    reduce=split_at_pauses,
    sort_values=True,
    stream_values=True,  # a crawler's events need not fit in memory
    columns=["user", "start", "end", "hits"],
)
def sessions(line: str) -> Iterator[tuple[str, datetime]]:
    """Each visit of each address, with its times in UTC."""
    if not (entry := ENTRY.match(line)):
        raise mr.Error("this is not a line of an access log")
    yield entry[1], datetime.strptime(entry[2], "%d/%b/%Y:%H:%M:%S %z")
