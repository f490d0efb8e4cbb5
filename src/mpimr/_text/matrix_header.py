"""Finds where a matrix starts in a head: below its comments, its titles and its header."""

from mpimr._base.errors import Error
from mpimr._text.dialect import BLANKS, declares_matrix, is_value, is_word
from mpimr._text.head import Head, Row


def find_matrix(head: Head, headed: bool) -> Head:
    """It starts at the first line of numbers, even a faulty one. `headed` promises a header."""
    rows, width = head.rows, head.dialect.width
    for n, row in enumerate(rows):
        regular, leads = row.width == width, is_value(row.fields[0])
        labelled = width == 2 and (n or (len(rows) > 1 and is_word(rows[1].fields[0])))
        if regular and row.numbers:
            is_data = leads or labelled or row.numbers > min(row.words, 1)
        else:
            is_data = row.numbers > row.words and (leads or not row.words)
        if is_data and not (head.dialect.separator == BLANKS and row.marked):
            found = head.below(n)
            if not headed or found.header:
                return found
            _refuse_commented_header(head, row)
            return head.below(n + 1, True)
    return head.below(len(rows))


def _refuse_commented_header(head: Head, first: Row) -> None:
    """numpy.savetxt puts its header in a comment. The first line of numbers is then data."""
    for comment in (row for row in head.comments if row.stop == first.start):
        names = comment.cut(head.dialect, comment.text.lstrip(" #%"))
        if names.width == first.width and not declares_matrix(comment.text):
            raise Error(
                f"{head.file.path}:{comment.line}: the header may be this comment or the next "
                f"line; pass --no-header if it is the comment, or else --skip-lines {comment.line}"
            )
