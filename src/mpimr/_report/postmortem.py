"""Marks the report as failed or stopped when the ranks died before they could finish it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpimr._base.errors import Error, Interrupted
from mpimr._report.saving import save


@contextmanager
def closing_report(report: Path | None) -> Iterator[None]:
    """Closes the report if the block raises. It runs in the process that started the ranks."""
    try:
        yield
    except Error as error:
        with suppress(OSError, UnicodeError):
            if report and report.is_file():
                _close(report, error)
        raise


def _close(report: Path, error: Error) -> None:
    """Edits the last page, as the figures died with rank 0. Escaped user text cannot match."""
    import html

    page = report.read_text("utf-8")
    state = "stopped" if isinstance(error, Interrupted) else "failed"
    message = f'<pre id="error">{html.escape(str(error))}</pre>'
    if '<body data-state="running">' not in page:
        if state == "stopped":  # the ranks saw only the signal that this process passed on
            save(report, re.sub(r'<pre id="error">interrupted.*?</pre>', message, page).encode())
        return
    alert = (
        f'<section class="alert"><h2>{state.capitalize()}; the figures are the last that were '
        f"heard</h2>{message}</section>"
    )
    page = re.sub(r'<meta http-equiv="refresh".*?>|<div id="left">.*?</div>', "", page)
    page = re.sub(r'(<body data-state="|<span id="state">)running', rf"\g<1>{state}", page)
    page = re.sub(r"<title>.*? · ", f"<title>{state} · ", page, count=1)
    save(report, page.replace("</header>", f"</header>{alert}").encode())
