"""Finds where a matrix starts in a head: below its comments, its titles and its header."""

from mpimr._text.dialect import BLANKS, is_value, is_word
from mpimr._text.head import Head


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
            return head.below(n + 1, True) if headed and not found.header else found
    return head.below(len(rows))
