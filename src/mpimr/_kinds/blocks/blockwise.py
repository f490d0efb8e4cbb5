"""The decorator `mr.blockwise`: a job of a function from blocks to blocks."""

import json
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.options import ArrayOptions
from mpimr._arrays.placement import place_of
from mpimr._arrays.source import as_array
from mpimr._base.boxes import corner_of, slices
from mpimr._base.errors import Error, Interrupted, UsageError, blame
from mpimr._base.types import Array, Box
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.spool import Spool
from mpimr._inputs.files import flatten
from mpimr._inputs.matrix import open_array
from mpimr._kinds.blocks.cutting import BYTES_PER_CELL, Axes, Cutting, Rules, Sizes
from mpimr._kinds.blocks.locality import LocalityCheck
from mpimr._kinds.blocks.stage import BlockStage
from mpimr._kinds.blocks.writing import WritingStage
from mpimr._kinds.blocks.xarrays import Wrapper, describe, import_xarray, labels_of
from mpimr._kinds.job import Inputs, Job, MatrixJob, Planner
from mpimr._kinds.provided import Arguments, Function, Makers, Provided, name_of
from mpimr._kinds.tables.spec import parameters_of
from mpimr._kinds.windows.destination import Destination
from mpimr._output.file import Output


class BlockwiseJob(MatrixJob):
    _common = ArrayOptions

    def __init__(self, function: Function, rules: Rules, provided: Provided) -> None:
        super().__init__(function)
        self._rules, self._provided = rules, provided

    def _planner(self, options: dict[str, Any]) -> Planner:
        return partial(self._plan, *self._divide(options))

    def _plan(
        self,
        own: dict[str, Any],
        options: ArrayOptions,
        inputs: Inputs,
        output: Output,
        context: Context,
    ) -> Plan:
        import_xarray()
        if (arity := max(parameters_of(self._function).required, 1)) == 1:
            inputs = [flatten(inputs)]
        elif len(inputs) != arity:
            raise UsageError(f"{self.name} takes {arity} inputs, not {len(inputs)}")

        def open_all() -> tuple[Cutting, list[Wrapper]]:
            sources = [open_array(given, options, context, None) for given in inputs]
            return self._rules.cutting(sources), [*map(Wrapper, sources)]

        cutting, wrappers = context.world.once(open_all)
        (target := Destination(output, context, options)).expect(
            True, bool(cutting.sources[0].labels)
        )
        function = Arguments(self._provided, own, context.world).bind(self._function)
        stage = _FunctionStage(function, wrappers, cutting, self._rules.is_local, target, context)
        return Plan([stage, stage.writing], lambda: [f"{cutting.sources[0].form} -> {target.form}"])


def blockwise(
    *,
    whole: Axes = (),
    halo: Sizes = 0,
    align: Sizes = 0,
    local: bool = True,
    side: Makers = None,
    setup: Makers = None,
) -> Callable[[Function], Job]:
    """Makes a job of a function from a large block of each input, as a `DataArray`, to an array.

    The result may drop, add or resize whole axes, and keeps the others. No data is NaN.

    whole: the axes that are never cut, such as "time". Axes with no names are "row" and "col".
    halo: cells of overlap, which are trimmed from the result: for every cut axis, or by name.
    align: a multiple for every block's start, likewise.
    local: whether the result must not depend on the cuts. Some blocks are then tried again in part.
    side, setup: as in `mr.job`.

    >>> @mr.blockwise(whole="row")
    ... def centred(block):
    ...     return block - block.mean("row")
    """
    rules, provided = Rules(whole, halo, align, local), Provided(side, setup)
    return lambda function: BlockwiseJob(function, rules, provided)


class _FunctionStage(BlockStage):
    """Only the function can tell the result's form, so its blocks are held until all are known."""

    def __init__(
        self,
        function: Function,
        wrappers: list[Wrapper],
        cutting: Cutting,
        is_local: bool,
        target: Destination,
        context: Context,
    ) -> None:
        super().__init__(cutting, target, context)
        self._function, self._wrappers, self._name = function, wrappers, name_of(function)
        self._check = LocalityCheck(cutting, self._try) if is_local else None
        self.writing = WritingStage(target, context)
        self._cut = tuple(axis for axis in cutting.axes if axis not in cutting.whole)
        self._first = max(range(len(wrappers)), key=lambda n: (len(self._sources[n].shape), -n))

    def start(self) -> None:
        super().start()
        # The function's own copies of a block take memory that would have held results.
        budget, copies = self.context.budget, math.prod(self._cutting.tiles.steps) * BYTES_PER_CELL
        budget.free = max(budget.free - copies, min(budget.free, budget.total // 16))
        self._spool, self._held = Spool(self.context), list[tuple[Any, Blob]]()
        self._put = self.context.journal.state(
            self.state("results"), lambda label, blobs: self._held.append((label, blobs[0]))
        )

    def take(self, box: Box, arrays: list[Array]) -> None:
        cutting = self._cutting
        # The function may change its blocks in place.
        kept = [array.copy() for array in arrays] if self._check and self._check.is_due() else []
        result, block = self._call(box, cutting.with_halo(box), arrays)
        if self._check and kept and (axes := self._check.culprits(box, kept, result)):
            raise Error(
                f"{self._name} looks along {' and '.join(axes)}, so its result would depend on "
                "where the blocks are cut. Name that in `whole`, or give it more `halo`. If each "
                "block is meant to stand alone, pass local=False"
            )
        starts, values = dict(zip(cutting.axes, corner_of(box), strict=True)), result.values
        corner = [starts[axis] if axis in self._cut else 0 for axis in result.dims]
        lengths = [(a, None if a in self._cut else n) for a, n in result.sizes.items()]
        label = (
            corner,
            values.shape,
            values.dtype.str,
            json.dumps(lengths),
            describe(result, block, self._cut),
            bool(values.dtype.kind == "f" and np.isnan(values.max())),
        )
        self._put(
            label, [self._spool.keep(np.ascontiguousarray(values).reshape(-1).view(np.uint8))]
        )

    def _call(self, box: Box, outer: Box, arrays: list[Array]) -> tuple[Any, Any]:
        """The result in `box`, of arrays that fill `outer`; and the block that lends it labels."""
        cutting = self._cutting
        blocks = [
            wrapper.wrap(array, cutting.of_input(number, outer))
            for number, (wrapper, array) in enumerate(zip(self._wrappers, arrays, strict=True))
        ]
        try:
            result = self._function(*blocks)
        except (Exception, SystemExit) as error:
            where = ", ".join(map("{0}={1.start}:{1.stop}".format, cutting.axes, box))
            raise blame(error, f"{self._name} failed on the block {where}") from error
        places = dict(zip(cutting.axes, slices(box, outer), strict=True))
        result = self._labelled(result, block := blocks[self._first])
        self._check_coordinates(result, blocks)
        trims = {axis: places[axis] for axis in self._cut} if box != outer else {}
        return result.isel(trims) if trims else result, block

    def _try(self, box: Box, outer: Box, arrays: list[Array]) -> Any:
        """A call that counts for nothing. None if it fails."""
        counted = self.context.user_counters.copy()
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._call(box, outer, arrays)[0]
        except Interrupted:
            raise
        except Error:
            return None
        finally:
            self.context.user_counters.clear()
            self.context.user_counters.update(counted)

    def _labelled(self, result: Any, block: Any) -> Any:
        """As a `DataArray`, once it is known to have the cut axes as the block has them."""
        xarray = import_xarray()
        if not isinstance(result, xarray.DataArray):
            values = as_array(result)
            axes = (
                block.dims
                if values.ndim == block.ndim
                else [a for a in block.dims if a in self._cut]
            )
            if values.ndim == len(axes) and values.dtype.kind in "biuf":
                kept = {a for a, n in zip(axes, values.shape, strict=True) if block.sizes[a] == n}
                coordinates = {n: c.variable for n, c in block.coords.items() if {*c.dims} <= kept}
                result = xarray.DataArray(values, coordinates, axes)
        is_sound = (
            isinstance(result, xarray.DataArray) and result.dtype.kind in "biuf" and result.size
        )
        if not is_sound or any(result.sizes.get(axis) != block.sizes[axis] for axis in self._cut):
            found = getattr(result, "sizes", None) or getattr(result, "shape", None)
            found = dict(found) if isinstance(found, Mapping) else found
            raise Error(
                f"{self._name} gave a {type(result).__name__}{f' of {found}' * bool(found)} for a "
                f"block of {dict(block.sizes)}. It must give numbers, and not dates or text. "
                "Only the axes "
                "that `whole` names may change, and a new one needs a DataArray"
            )
        return result if result.ndim else result.expand_dims("index")

    def _check_coordinates(self, result: Any, blocks: list[Any]) -> None:
        """Along a cut axis the output has the input's coordinates, so any others would be lost."""
        given = blocks[self._first].coords
        for name, own in result.coords.items():
            if not {*own.dims} & {*self._cut}:
                continue
            advice = f"name {' and '.join(own.dims)} in `whole`"
            if name in given and not own.variable.broadcast_equals(given[name].variable):
                raise Error(f"{self._name} changed the coordinate {name}, which is cut; {advice}")
            if not any(name in block.coords for block in blocks):
                raise Error(
                    f"{self._name} added the coordinate {name} along an axis that is cut; "
                    f"{advice}, or remove it with .drop_vars({name!r})"
                )

    def finish(self) -> None:
        mine = {tuple(label[2:]) for label, _ in self._held}
        dtypes, lengths, descriptions, gaps = map(
            sorted,
            map(
                set,
                zip(*self.context.world.merge(mine, lambda each: set().union(*each)), strict=True),
            ),
        )
        if (
            len(lengths) > 1
            or len({json.dumps(json.loads(d)["coordinates"]) for d in descriptions}) > 1
        ):
            raise Error(
                f"{self._name} gave other axes or coordinates for some blocks than for others"
            )
        form = self._form(
            np.result_type(*dtypes), json.loads(lengths[0]), descriptions[0], any(gaps)
        )
        self.writing.take([(label[:3], blob) for label, blob in self._held], *form)
        self._held.clear()

    def _form(
        self, dtype: Any, lengths: list[tuple[str, int | None]], description: str, has_nan: bool
    ) -> tuple[ArrayForm, tuple[int, ...]]:
        """The result's form, and the shape of one block of it."""
        cutting, source = self._cutting, self._sources[self._first]
        axes = tuple(axis for axis, _ in lengths)
        shape, tile = (
            tuple(n or sizes[cutting.axes.index(a)] for a, n in lengths)
            for sizes in (cutting.shape, cutting.tiles.steps)
        )
        labels = labels_of(
            description, axes, given := self._wrappers[self._first].labels, self._cut
        )
        has_grid = axes[-2:] == given.axes[-2:] and shape[-2:] == source.shape[-2:]
        has_grid &= all(labels.coordinates.get(a) is given.coordinates.get(a) for a in axes[-2:])
        is_on_a_map = source.labels and {*axes[-2:]} == {*given.axes[-2:]} and labels.along(-1)
        place = source.place if has_grid else place_of(labels) if is_on_a_map else None
        is_plain = not source.labels and not labels.coordinates and len(axes) > 1
        has_gaps = dtype.kind == "f" and (
            has_nan or any(s.nodata is not None for s in self._sources)
        )
        form = ArrayForm(shape, dtype, has_gaps, place, None if is_plain else labels)
        return form, tile
