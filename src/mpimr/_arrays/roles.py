"""Which column of a list of cells holds the row, the column and the value, by its name."""

import re

ROLES = {"row": "r", "col": "c", "value": "v", "tag": "t", "-": "-"}
_NAMES = {
    "r": r"i|r|rows?|row[ _.]?(id|idx|index|ind|num|no)",
    "c": r"j|c|col(umn)?s?|col(umn)?[ _.]?(id|idx|index|ind|num|no)",
    "v": r"v|val|values?",
    "t": r"tag|matrix",
}
INDEX_NAMES = ("", "unnamed: 0", "index")


def role_of(name: str) -> str:
    return next((role for role, known in _NAMES.items() if re.fullmatch(known, name, re.I)), "-")


def roles_of(names: list[str]) -> str | None:
    """A role for each column, if their names say which hold the row and the column."""
    roles = [*map(role_of, names)]
    if [roles.count(role) for role in "rc"] != [1, 1] or max(map(roles.count, "vt")) > 1:
        return None
    others = [
        n for n, name in enumerate(names) if roles[n] == "-" and name.lower() not in INDEX_NAMES
    ]
    if "v" not in roles and len(others) == 1:
        roles[others[0]] = "v"
    return "".join(roles) if "v" in roles or not others else None
