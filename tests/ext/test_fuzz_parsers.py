"""The compiled parsers against plain Python, on seeded text that is sound, odd or damaged.

Every buffer has exactly the size that a parser is promised, so that AddressSanitizer sees any
access past it.
"""

import math
import random
import re
import struct
from decimal import Context, Decimal

import numpy as np
import pytest

from fuzzing import ROUNDS, SEED, builds, draws, level_of
from mpimr._ext.parse import CELL, MAX_SIDE, PADDING
from mpimr._ext.text import Text, split_lines

NAN = np.float64("nan").view(np.int64).item()
NOISE = '0123456789  \t\r\n,,;|..""+-eE#%AN/x\0\xff:'
ODD = [
    *("", "NA", "#N/A", "#DIV/0!", "nan", "-NaN", "inf", "-Infinity", "+3", ".5", "-.27", "7."),
    *("-0", "-0.0", "1e", "e5", ".", "-", "1_0", "0x10", "1e400", "1e-400", "5e-324", "1e23"),
    *("9223372036854775807", "9223372036854775808", "-9223372036854775808", "9007199254740993.0"),
    *("18446744073709551617", "0" * 30 + "7", "1e" + "0" * 20 + "2", "0e" + "9" * 20, "1" * 900),
    *("2.2250738585072011e-308", "1.7976931348623159e308", "0." + "0" * 400 + "1e401"),
]
BUILDS = pytest.mark.parametrize("build", builds("tables"), ids=level_of)
PARSERS = builds("parse")
CSV_FLAGS = ("quoted", "sparse", "guessed", "pointed")


class Bad(Exception):
    pass


# The reference. It takes a line apart first, and only then converts its fields.


def take_fields(line, separators):
    """Each field's text and whether it was quoted. Only blanks and separators may follow them."""
    fields, ended = [], False
    for mark in separators:
        blanks = "[ \r]*+" if mark == "\t" else "[ \t\r]*+"
        bare = "[^ \t\r]++" if mark == " " else f"[^{mark}\r]*+"
        after = "(?=[ \t\r]|$)" if mark == " " else f"{blanks}(?:([{mark}])|$)"
        match = re.match(f'{blanks}(?:"((?:[^"]|"")*+)"|(?!")({bare})){after}', line)
        if ended or not match:
            raise Bad
        quoted = match[1] is not None
        fields.append((match[1] if quoted else match[2].rstrip(" \t"), quoted))
        line, ended = line[match.end() :], mark != " " and not match[3]
    if line.strip(" \t\r" + separators[0]):
        raise Bad
    return fields


def number(text, point):
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    if re.fullmatch(rf"[-+]?([0-9]+[{point}]?[0-9]*|[{point}][0-9]+)([eE][-+]?[0-9]+)?", text):
        return float(text.replace(point, "."))
    raise Bad


def value_bits(text, point, real):
    if re.fullmatch(r"(?i:[-+]?nan)|NA|#N/A|", text) and real:
        return NAN
    if not re.fullmatch(r"(?i:[-+]?inf(inity)?)", text):
        value = number(text, point)
        if not real and isinstance(value, int) and -(2**63) <= value < 2**63:
            return value
    if not real:
        raise Bad
    return struct.unpack("q", struct.pack("d", float(text.replace(point, "."))))[0]


def point_in(quoted, separator, point):
    return point if quoted or point != separator else "."


def is_blank(line, separator):
    return not line.strip(" \t\r" + separator)


def reference_cell(line, roles, separators, point, base, shape, real):
    if is_blank(line, separators[0]) or re.match(r"[ \t\r]*(%|#(?!N/A|[A-Z/0]{3,}[!?]))", line):
        return []
    fields = dict(zip(roles, take_fields(line, separators), strict=True))
    if fields.get("t", "A")[0].rstrip(" \t") != "A":
        raise Bad
    place = []
    for role, side in zip("rc", shape, strict=True):
        index = number(fields[role][0], point_in(False, separators[0], point))
        if not base <= index < side + base or index != math.floor(index):
            raise Bad
        place.append(int(index) - base)
    text, quoted = fields.get("v", ("1", False))
    return [(*place, value_bits(text, point_in(quoted, separators[roles.find("v")], point), real))]


def reference_row(line, separator, labels, width, point, real):
    if is_blank(line, separator):
        return []
    if (text := line.lstrip(" \t\r"))[0] in "#%":
        labelled = labels and separator != " " and separator in text
        if not labelled and not re.match(r"#(N/A|[A-Z/0]{3,}[!?])", text):
            return []
    fields = take_fields(line, separator * (labels + width))[labels:]
    return [value_bits(text, point_in(quoted, separator, point), real) for text, quoted in fields]


def outcome(reference, *arguments):
    try:
        return reference(*arguments)
    except Bad:
        return None


# The text.


def any_double(draw):
    value = struct.unpack("d", draw.randbytes(8))[0]
    return value if abs(value) < 1e308 else 0.1


def near_a_tie(draw):
    low = draw.choice([any_double(draw), draw.uniform(0, 1e3), float(draw.getrandbits(60))])
    exact = Context(prec=1200)
    tie = exact.divide(exact.add(Decimal(low), Decimal(math.nextafter(low, math.inf))), 2)
    return f"{tie:.{draw.choice([16, 17, 18, 19, 23, 40, 810])}e}"


SHORT = [
    lambda draw: str(draw.randint(0, 255)),
    lambda draw: f"{draw.uniform(-9, 999):.4f}",
    lambda draw: f"{draw.uniform(-1e6, 1e6):.{draw.randint(0, 9)}f}",
]
VALUES = [
    lambda draw: str(draw.randint(-99, 999)),
    lambda draw: str(draw.randint(-(10 ** (n := draw.randint(1, 19))), 10**n)),
    lambda draw: f"{draw.uniform(-99, 99):.{draw.choice([0, 2, 5, 13, 14, 22])}f}",
    lambda draw: "".join(draw.choices("0123456789" * 2 + "..-", k=draw.randint(1, 10))),
    lambda draw: repr(draw.gauss(0, 1)),
    lambda draw: f"{any_double(draw):.{draw.choice([3, 16, 18])}e}",
    near_a_tie,
    lambda draw: draw.choice(ODD),
]


def in_any_order(draw, side):
    return [
        (draw.randint(0, side), draw.randint(0, side)) for _ in range(draw.choice([1, 5, 60, 300]))
    ]


def nearly_in_order(draw, side):
    """A rectangle, by rows or by columns, in which an index gains a digit or grows too large."""
    edge = draw.choice([0, 100, 1000, 10**4, 10**7, side, draw.randint(0, side)])
    top, left = draw.randint(0, side), max(min(edge, side) - draw.randrange(250), 0)
    width = draw.choice([19, 64, 101, 333])
    places = [(top + n // width, left + n % width) for n in range(draw.choice([40, 400, 900]))]
    for _ in range(draw.choice([0, 0, 1, 5])):
        at = draw.randrange(len(places))
        places[at : at + 1] = draw.choice([[], [places[at]] * 2, [(top + 1, places[at][1])]])
    return places if draw.random() < 0.5 else [place[::-1] for place in places]


def make_lines(draw, roles, separators, point, real, places):
    """Most lines share a few shapes, as the vector parser needs to be reached at all."""
    values = draw.sample([*SHORT * 2, *VALUES] if real else [*VALUES[:2] * 4, *VALUES], 2)
    dress = draw.choice(["{}"] * 5 + ['"{}"', " {} "])
    index = draw.choice(["{}"] * 9 + ["{:04}", "{:08}", "{:09}", "{:+}", "{:.1f}", "{:.18e}"])
    end, damage = draw.choice(["", "", "\r", separators[0]]), draw.choice([0, 0.003, 0.02, 0.3])
    mixing, other = draw.choice([0.003, 0.1]), draw.choice(["7", "17", "x", "", '"a, ""b"""'])
    make = {
        "r": lambda place: index.format(place[0]).replace(".", point),
        "c": lambda place: index.format(place[1]).replace(".", point),
        "v": lambda place: values[draw.random() < mixing](draw).replace(".", point),
        "t": lambda place: "A1" if draw.random() < mixing / 5 else "A",
        "-": lambda place: draw.choice(["7", "x", ""]) if draw.random() < 5 * mixing else other,
    }
    lines = []
    for place in places:
        fields = [dress.format(make[role](place)) for role in roles]
        line = "".join(map(str.__add__, fields, [*separators[:-1], end]))
        while draw.random() < damage:
            at = draw.randrange(len(line) + 1)
            line = line[:at] + draw.choice([*NOISE, ""]) + line[at + draw.randrange(2) :]
        lines += line.split("\n")
    return lines


def parse_all(parser, lines, room, draw, *band):
    """The cells, and the fault of each bad line by its number."""
    text = "".join(line + "\n" for line in lines).encode("latin-1")
    padding = "".join(draw.choices(NOISE, k=PADDING)).encode("latin-1")
    data, cells = np.frombuffer(text + padding, np.uint8).copy(), np.empty(room, CELL)
    found, faults, at = [], {}, 0
    while at < len(text):
        count, at, fault = parser.parse(data, at, len(text), cells, *band)
        if band and count:  # which must get no cell that comes after these
            band[0].close()
        found += cells[:count].tolist()
        if fault:
            faults[text.count(b"\n", 0, at)] = fault
            at = text.index(b"\n", at) + 1
    return found, faults


def parse_into_band(build, parser, lines, cells, draw):
    """As `parse_all`, but with a band that awaits the first of these cells."""
    (row, col, _), by_column = cells[0], len(cells) > 1 and cells[1][1] == cells[0][1]
    width = sum(cell[by_column] == cells[0][by_column] for cell in cells)
    band, values = build.Band(), np.empty((draw.randint(1, 9), width), np.int64)
    band.aim(values, 0, row, col, by_column)
    rest, faults = parse_all(parser, lines, draw.choice([7, 1000]), draw, band)
    assert band.parsed == band.filled
    places = (divmod(n, width)[:: -1 if by_column else 1] for n in range(band.filled))
    taken = [(row + r, col + c, v) for (r, c), v in zip(places, values.flat, strict=False)]
    return taken + rest, faults


def check(lines, expected, cells, faults):
    """Line by line, so that a failure shows the text."""
    for number, (line, own) in enumerate(zip(lines, expected, strict=True)):
        assert (number in faults) == (own is None), (line, faults.get(number))
    wanted = [(line, cell) for line, own in zip(lines, expected, strict=True) for cell in own or ()]
    for (line, cell), found in zip(wanted, cells, strict=True):
        assert found == cell, line


@pytest.mark.parametrize("arrange", [in_any_order, nearly_in_order])
def test_cells(arrange):
    for draw in draws():
        roles = draw.choice(["rcv"] * 4 + ["vcr", "rc", "-rcv", "trcv", "rc-v", "rcvt", "rcv-"])
        separators = draw.choice(",,;\t |") * len(roles)
        if roles == "rcv" and draw.random() < 0.1:
            separators = ",\t,"
        point, base, real = draw.choice("...,"), draw.randrange(2), draw.random() < 0.6
        side = draw.choice([9, 300, 10**5, 10**8, MAX_SIDE])
        shape = side, draw.choice([side, MAX_SIDE])
        lines = make_lines(draw, roles, separators, point, real, arrange(draw, side))
        dialect = {"point": point.encode(), "base": base, "shape": shape, "real": real}
        dialect["tag"] = b"A" * ("t" in roles)
        rules = roles, separators, point, base, shape, real
        expected, outcomes = [outcome(reference_cell, line, *rules) for line in lines], []
        for build in PARSERS:
            parser = build.CellParser(roles.encode(), separators.encode(), **dialect)
            check(lines, expected, *(found := parse_all(parser, lines, 1000, draw)))
            assert parse_all(parser, lines, draw.randint(1, 50), draw) == found  # by known shapes
            assert not found[0] or parse_into_band(build, parser, lines, found[0], draw) == found
            outcomes.append((found, parser.saw_float))
        assert outcomes[0] == outcomes[-1]


@pytest.mark.parametrize("build", PARSERS, ids=level_of)
def test_more_shapes_than_are_remembered(build):
    draw = random.Random(SEED)
    expected = [
        tuple(draw.randrange(10 ** draw.randint(1, digits)) for digits in (8, 8, 16))
        for _ in range(9000)
    ]
    lines = [f"{r},{' ' * draw.randrange(9)}{c},{v}" for r, c, v in expected for _ in range(2)]
    cells, faults = parse_all(build.CellParser(b"rcv", b",,,"), lines, 777, draw)
    assert (cells[::2], cells[1::2], faults) == (expected, expected, {})


@pytest.mark.parametrize("build", PARSERS, ids=level_of)
def test_rows(build):
    for draw in draws():
        labels, width = draw.randrange(2), draw.choice([1, 2, 5, 11, 40])
        separator, point, real = draw.choice(",;\t "), draw.choice("...,"), draw.random() < 0.6
        roles = "-" * labels + "v" * width
        lines = make_lines(
            draw, roles, separator * len(roles), point, real, [0] * draw.choice([1, 5, 80])
        )
        parser = build.RowParser(
            separator.encode(), (MAX_SIDE, width), labels=labels, point=point.encode(), real=real
        )
        expected, rows = [], 0
        for line in lines:
            values = outcome(reference_row, line, separator, labels, width, point, real)
            expected.append(values and [(rows, col, bits) for col, bits in enumerate(values)])
            rows += bool(values)
        check(lines, expected, *parse_all(parser, lines, draw.randint(width, 40), draw))

        text = "".join(line + "\n" for line in lines).encode("latin-1")
        data = np.frombuffer(text + bytes(PADDING), np.uint8).copy()
        assert parser.count(data, 0, len(text))[0] == rows + expected.count(None)


@pytest.mark.parametrize("build", PARSERS, ids=level_of)
def test_whether_a_float_was_seen(build):
    for draw in draws():
        values = [
            draw.choice(["1", "-20"] * 30 + ["1.", "2.5", "1e3", "nan", ""]) for _ in range(9)
        ]
        cells = build.CellParser(b"rcv", b",,,", real=True)
        row = build.RowParser(b",", (1, 10), real=True)
        ordered = enumerate(["1"] * 40 + values + ["1"] * 9)
        parse_all(cells, [f"0,{col},{value}" for col, value in ordered], 99, draw)
        parse_all(row, [",".join([*values, "0"])], 10, draw)
        assert cells.saw_float == row.saw_float == bool({*values} - {"1", "-20"})


@BUILDS
def test_lines_and_words(build):
    for draw in draws():
        letters = b" \t\n\r\v\f\0\x1c\x85\xa0" + b"a" * draw.choice([1, 10, 300])
        text = bytes(draw.choices(letters, k=draw.randrange(2000))) + b"\n"
        data = np.frombuffer(text, np.uint8).copy()
        lines = [line.removesuffix(b"\r") for line in text.split(b"\n")[:-1]]
        ways = (build.split_words, (), text.split()), (split_lines, [1], lines)
        for split, settings, expected in ways:
            spans, found, at = np.empty((draw.randint(1, 200), 2), np.int64), [], 0
            while at < len(text):
                count, used = split(data[at:], spans, *settings)
                found += [text[start:stop] for start, stop in spans[:count] + at]
                at += used
            assert found == expected


def padded(text, draw):
    """With bytes after it that must not be taken for more text."""
    return np.frombuffer(text + bytes(draw.choices(b'\n,"1\x80', k=PADDING)), np.uint8).copy()


@BUILDS
def test_record_ends_among_quotes(build):
    field = rb'(?:"(?:[^"]|"")*+"[^,\r\n]*+|(?!")[^,\r\n]*+)'
    records = re.compile(rb"(?:%b(?:[,\r]%b)*+\n)*+" % (field, field))
    for draw in draws():
        for _ in range(20):
            text = bytes(draw.choices(b'a,"""\n\r', k=draw.randint(1, 200)))
            found = build.scan_quotes(padded(text, draw), len(text), ord(","))
            assert found == records.match(text).end(), text


@BUILDS
def test_whether_text_is_utf8(build):
    sound = [chr(code).encode() for code in (65, 0x80, 0x7FF, 0x800, 0xD7FF, 0x10000, 0x10FFFF)]
    flags = dict.fromkeys(CSV_FLAGS, False)
    parser = build.CsvParser(
        1, {0: ("t", (), False)}, separator=b",", point=b".", comments=b"", **flags
    )
    for draw in draws():
        for _ in range(20):
            text = bytearray(b"".join(draw.choices(sound, k=draw.randint(1, 60))))
            text[draw.randrange(len(text))] = draw.choice(b"A\x8f\x90\x9f\xa0\xc1\xe0\xed\xf0\xf5")
            ((column, _),) = parser.parse(padded(text + b"\n", draw), len(text) + 1)
            assert column.utf8 == (text.decode(errors="ignore").encode() == text), text


def stays_inside(parser, lines, noise, draw):
    """test_table_parser.py checks the values. This is for the sanitizers."""
    text = bytearray("".join(lines).encode("latin-1"))
    for _ in range(draw.randrange(3)):
        at = draw.randint(0, len(text))
        text[at : at + draw.choice([0, 1, 1, 9999])] = draw.choice(noise).encode("latin-1")
    found = parser.parse(padded(text + b"\n", draw), len(text) + 1)
    for column, _ in found or ():
        if isinstance(column, Text):
            assert (column.sizes() >= 0).all()
            assert ((column.spans >= 0) & (column.spans <= len(column.data))).all()
    return bool(found)


@BUILDS
def test_csv_of_any_bytes_stays_in_its_buffers(build):
    fields = {"t": ["", "a", '"a""b"'], "f": ["1", "-.5", "123456.78901"], "i": ["7", "NA"]}
    fields |= {"b": ["t"], "d": ["2024-02-29"], "m": ["2024-02-29T01:02:03.4+05:06"]}
    read = 0
    for draw in draws():
        for _ in range(10):
            roles, mark = draw.choices("ttfibdm", k=draw.choice([1, 2, 3, 70])), draw.choice(", \t")
            places = draw.sample(range(len(roles)), draw.randint(1, len(roles)))
            columns = {place: (roles[place], ("", "NA"), True) for place in places}
            flags = {name: draw.random() < 0.7 for name in CSV_FLAGS}
            parser = build.CsvParser(
                len(roles), columns, separator=mark.encode(), point=b".", comments=b"#", **flags
            )
            lines = [mark.join(draw.choice(fields[role]) for role in roles) + "\n" for _ in "123"]
            lines = draw.choices(lines, k=draw.choice([0, 1, 9, 5000 // len(roles)]))
            read += stays_inside(parser, lines, [*ODD, *NOISE, *mark * 9], draw)
    assert read > ROUNDS


@BUILDS
def test_json_of_any_bytes_stays_in_its_buffers(build):
    values = {"t": r'"a\n\u00e9\ud83d\ude00"', "f": "-1.5e3", "i": "17.0", "b": "false"}
    values |= {"m": '"2024-02-29 01:02:03.4Z"', "I": "[1,2,3]", "F": "[NaN]", "d": "null"}
    values["j"] = '{"a":[1,{"b":"]"}]}'
    paths = {(b"in", role.encode()): n for n, role in enumerate(values)}
    parser, read = build.JsonParser("".join(values), paths, guessed=False, closed=False), 0
    for draw in draws():
        for _ in range(20):
            members = ",".join(f'"{key}":{values[key]}' for key in draw.sample([*values], 3))
            line = f'{{"\\u0069n":{{{members}}},"out":[{{{members}}}]}}\n'
            lines = draw.choices([line, "{}\n"], k=draw.randrange(5))
            read += stays_inside(parser, lines, [*ODD, *NOISE, *"{}[]\\u" * 5, "[" * 99], draw)
    assert read > ROUNDS
