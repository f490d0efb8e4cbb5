"""Make seeded test data of any size, in parallel.

The same seed gives the same file on any number of ranks, and the same cells in any order.
"""

from mpimr._base.errors import Help, UsageError
from mpimr._base.options import options_of, resolve
from mpimr._base.settings import Engine, engine_options
from mpimr._cli.parser import Parser, given
from mpimr._launch import mpirun
from mpimr._launch.join import join, must_launch
from mpimr._tools.generate import Lines, Matrix, Words, generate

COLLECTIVE = True
KINDS: dict[str, type[Matrix | Words | Lines]] = {"matrix": Matrix, "words": Words, "lines": Lines}


def main(arguments: list[str]) -> int:
    world = join()
    with world.together():
        kind = _kind(arguments[0] if arguments else "")
        parser = Parser(f"generate {arguments[0]}", kind.__doc__)
        parser.add_argument("output", metavar="OUTPUT")
        parser.add_options("data", options_of(kind))
        parser.add_options("engine", engine_options("ranks", "overwrite", "quiet"))
        parsed = parser.parse(arguments[1:])
        data = kind(**resolve(options_of(kind), given(parsed, "data"), "generate"))
        engine = Engine(**given(parsed, "engine"))
        if not must_launch(engine, world):
            generate(data, parsed.output, engine, world)
            return 0
    return mpirun.run(engine, ["generate", *arguments])


def _kind(name: str) -> type[Matrix | Words | Lines]:
    usage = f"mpimr generate {'|'.join(KINDS)} OUTPUT [options]"
    if name in ("-h", "--help"):
        kinds = [
            f"  {name:8}{(kind.__doc__ or '').splitlines()[0]}" for name, kind in KINDS.items()
        ]
        raise Help("\n".join([f"usage: {usage}\n\n{__doc__}", *kinds]))
    if name not in KINDS:
        raise UsageError(f"say what to make: {usage}")
    return KINDS[name]
