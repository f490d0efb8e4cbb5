"""List the built-in jobs."""

from mpimr._api.catalog import built_in_names, find_job
from mpimr._cli.parser import Parser


def main(arguments: list[str]) -> None:
    Parser("list", __doc__).parse(arguments)
    for name in built_in_names():
        print(f"{name:11}{(find_job(name).__doc__ or '').splitlines()[0]}")
