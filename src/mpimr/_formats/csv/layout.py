"""What a table adds to its dialect: the place of each column, and how its values are spelled."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.reading import Reading
from mpimr._storage.streams import TextFile
from mpimr._tables.declared import Declared, Wanted
from mpimr._tables.spelling import EITHER, Misfit, Spelling, decimal_mark, looks_dated, readings
from mpimr._text.chunked import with_day_order
from mpimr._text.dialect import BLANKS, COMMENT, Dialect, Quoted
from mpimr._text.footer import with_no_totals, without_footer
from mpimr._text.head import Head
from mpimr._text.sniff import sniff
from mpimr._text.table_header import column_sorts

WIDENING = "none", "int", "float", "text"  # a guess holds the values of those before it


@quick_dataclass
class CsvFile:
    """How a job reads one file. It has no places if the head has no data."""

    file: TextFile  # which starts at its data
    dialect: Dialect
    places: tuple[int, ...] = ()
    spelling: Spelling = Spelling()
    spelled: frozenset[int] = frozenset()  # the places whose values no compiled parser takes
    header: tuple[str, ...] = ()  # the fields of the header, if no record can have the same
    doubts_quotes: bool = False  # whether a record must show that its quotes have one reading
    is_keyed: bool = False  # whether the first column names the records, and so is no quantity
    takes_commas: bool = False  # whether a column that is not declared may have them in numbers

    def read(self, field: str, type: Declared) -> str | None:
        """The field, or None if it is missing."""
        if not type.field.is_string:
            return None if field.strip() in self.dialect.missing else field
        # Alone on its line, "" is how a missing value is written.
        empty = not field and not (isinstance(field, Quoted) and self.dialect.width > 1)
        return None if field in self.dialect.na or (empty and type.optional) else field

    def kind_of(self, field: str) -> str:
        """One of WIDENING, or "word" for what is no number at all."""
        if (text := field.strip()) in self.dialect.missing:
            return "none"
        if re.match(r"-?0[0-9]+(\.[0-9]*)?$", text):  # as a number, 007 would lose its zeros
            return "text"
        is_grouped = self.spelling.thousands or not re.search(r"\d[ .']\d{3}[ .']|\d[ ']\d", text)
        is_key = "," in text and not self.dialect.header and self.dialect.separator == "\t"
        if not readings(text) or not is_grouped or (is_key and not self.takes_commas):
            return "word"
        with suppress(ValueError):
            if re.fullmatch(r"[-+]?\d+", plain := self.spelling.number(text)):
                return "int" if len(plain) < 21 and -(2**63) <= int(plain) < 2**63 else "text"
        return "float"

    def kind_at(self, place: int, field: str) -> str:
        """A key may be any text, as where the counts of words start with those of numbers."""
        is_key = self.is_keyed and not place and not COMMENT.match(field)
        return "text" if (kind := self.kind_of(field)) == "word" and is_key else kind

    def guess(self, fields: Sequence[str]) -> str:
        """Numbers, if most of the values are. A word among those is then a bad record."""
        kinds = [kind for field in fields if (kind := self.kind_of(field)) != "none"]
        if 2 * kinds.count("word") >= len(kinds) > 0:
            return "text"
        kind = max({*kinds, "none"} - {"word"}, key=WIDENING.index)
        return "text" if kind == "float" and any(map(_would_round, fields)) else kind

    def check_commas(self, field: str) -> None:
        if "," in field and not self.takes_commas:
            raise Misfit("may be text or a number; declare it, or pass --decimal or --thousands")


def _would_round(field: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{16,19}", field)) and float(field) != int(field)


def judge_table(file: TextFile, wanted: Wanted, hints: Sequence[str], options: Reading) -> Head:
    """The head of a file, with what the flags state in its dialect."""
    stated = Dialect(
        comment=options.comment or "",
        escape=options.escape or "",
        na=tuple(dict.fromkeys(form for word in options.na or () for form in _forms(word))),
        short_rows=options.short_rows,
    )
    given = {name: getattr(options, name) for name in ("separator", "skip_lines", "header")}
    given["quoted"] = options.quote and options.quote != "none"
    file = without_footer(file, options.skip_footer)
    return sniff(file, wanted=wanted, hints=hints, stated=stated, **given)


def _forms(word: str) -> list[str]:
    """A marker such as -999 is written as -999.0 in a column of floats."""
    if not (whole := re.fullmatch(r"(-?\d+)(\.0*)?", word)):
        return [word]
    return [word, whole[1], *(f"{whole[1]}.{'0' * zeros}" for zeros in range(1, 7))]


def aligned_names(head: Head, options: Reading) -> list[str]:
    """A name for each field of a record, which is "" for one that the header leaves out."""
    header, rows = [*head.dialect.header], head.rows
    if not header:
        return [str(n + 1) for n in range(head.dialect.width)]
    if not rows or any(row.width != len(header) + 1 for row in rows):
        return header
    is_first = options.row_labels
    if is_first is None and any(row.raw[-1] for row in rows):
        # R writes a row's number in quotes, unlike its other numbers.
        numbered = all(re.match(r'"\d+"', row.text) for row in rows)
        if not numbered or any(re.search(r'."[-\d.]+"', row.text) for row in rows):
            raise Error(
                f"{head.file.path}:{rows[0].line}: each record has one field more than the header; "
                "pass --row-labels if that is the first, or --no-row-labels if it is the last"
                + ", or --separator with another mark if it is one column"
                * (len(header) == 1)
            )
        is_first = True
    return ["", *header] if is_first else [*header, ""]


def lay_out(
    head: Head, width: int, places: Sequence[int], wanted: Wanted, options: Reading
) -> CsvFile:
    """For the wanted columns, which are at these places in records of this width."""
    types = [*wanted.values()]
    first = dict(zip(places, types, strict=True)).get(0)
    dialect = replace(
        head.dialect,
        width=width,
        numbered=head.dialect.numbered and not (first and first.field.is_string),
        nullable=any(not type or (type.optional and type.field.is_string) for type in types),
        sparse=all(type and type.optional for type in types),
    )
    fields = {p: [row.raw[p] for row in head.regular if p < len(row.raw)] for p in places}
    sorts = column_sorts(head) if head.header or not all(types) else {}
    declared = [p for p, type in zip(places, types, strict=True) if type and type.field.is_number]
    guessed = [p for p, type in zip(places, types, strict=True) if not type and p in sorts]
    numbers = [field for p in declared + guessed for field in fields[p]]
    spelling = with_day_order(
        _spelling([fields[p] for p in declared + guessed], dialect, options), head.file, wanted
    )
    spelled = {
        place
        for place, type in zip(places, types, strict=True)
        if type and any(_is_spelled(field, type, spelling) for field in fields[place][:20])
    }
    keys = fields.get(0, [])
    shows_thousands = any(re.search(r",\d{3}\.|\.\d{3},", field) for field in numbers)
    return CsvFile(
        head.file,
        dialect,
        tuple(places),
        spelling,
        frozenset(spelled),
        header=tuple(head.header.raw) if head.header and sorts and width > 1 else (),
        doubts_quotes=not options.quote and dialect.separator not in (",", ";", " "),
        is_keyed=width > 1 and len(keys) == len({*keys}) > 1 and "." not in "".join(keys),
        takes_commas=bool(options.decimal or options.thousands or shows_thousands)
        or dialect.separator in (";", BLANKS),
    )


def with_checked_end(file: TextFile, options: Reading) -> TextFile:
    """Unless the user has said what its footer is, the file must not end in a line of totals."""
    return file if options.skip_footer is not None else with_no_totals(file)


def _spelling(columns: list[list[str]], dialect: Dialect, options: Reading) -> Spelling:
    if (stated := Spelling.stated(options)).decimal:
        return stated
    mark = decimal_mark(chain(*columns))
    if mark == "," and any(map(_may_all_have_points, columns)):
        mark = EITHER
    # Semicolons separate fields where the decimal mark is often a comma.
    return stated._replace(decimal=mark or EITHER * (dialect.separator == ";"))


def _may_all_have_points(fields: list[str]) -> bool:
    """As 52.520 and 48.137 may, whatever the other columns of their file have."""
    numbers = [field for field in fields if readings(field)]
    return bool(numbers) and all("." in field and len(readings(field)) > 1 for field in numbers)


def _is_spelled(field: str, type: Declared, spelling: Spelling) -> bool:
    if type.kind in ("date", "datetime"):
        return bool(spelling.dates) or (
            looks_dated(field) and not re.match(r"\s*\d{4}-\d\d-", field)
        )
    plain = field.replace(",", ".", 1) if spelling.decimal == "," and "." not in field else field
    is_grouped = bool(readings(field)) and plain.strip() not in readings(field).values()
    return type.field.is_number and is_grouped
