"""Fast CPU code from TVM, with no search: each convolution becomes a matrix product, worked out a tile at a time.

A tile's sums stay in vector registers, and the weights are stored in the order in which they are read.
"""

import contextlib
import functools
import math
from typing import Any

import numpy as np
import tvm
from tvm import relax, te
from tvm.s_tir import dlight

PRODUCT = "tile_product"
TILE_ROWS, TILE_VECTORS = 6, 2  # Twelve sums and their operands fill AVX2's sixteen registers.
UNFUSED = {"op_pattern": 8}  # Fused with its patches, an activation would be worked out once for each tap.
REDUCING = tvm.tirx.IterVar.CommReduce
CACHED_WEIGHTS = 2**16  # More than these are gone through once, with all rows for each part.


def scheduled(module: Any, lanes: int) -> Any:
    """`lanes` is how many floats a vector register holds. Call it under the target."""
    forms = {"nn.conv2d": _convolution, "nn.conv2d_transpose": _transposed, "matmul": _dense}
    rules = {f"relax.{name}": functools.partial(form, lanes) for name, form in forms.items()}
    module = _OwnForms(relax.transform.FoldConstant()(module), rules).applied()
    module = relax.transform.FastMathTransform()(module)  # Else erf is a call for each value.
    return dlight.ApplyDefaultSchedule(_Rule(lanes))(relax.get_pipeline("zero")(channels_first_where_needed(module)))


def channels_first_where_needed(module: Any) -> Any:
    """TVM's own transposed convolution takes no other layout."""
    return relax.transform.ConvertLayout({"relax.nn.conv2d_transpose": ["NCHW", "IOHW"]})(module)


@relax.expr_functor.mutator
class _OwnForms(relax.PyExprMutator):
    """A rule returns None for what it leaves to TVM."""

    def __init__(self, module: Any, rules: dict[str, Any]) -> None:
        super().__init__(module)
        self._module, self._rules = module, rules

    def applied(self) -> Any:
        self.builder_.update_func(self._module.get_global_var("main"), self.visit_expr(self._module["main"]))
        return self.builder_.get()

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        rule = self._rules.get(getattr(call.op, "name", ""))
        if rule is None or not isinstance(call.args[1], tvm.ir.GenericConst):
            return call
        found = rule(self.builder_, call, call.args[1].value.numpy())
        return call if found is None else found


def _is_plain(attributes: Any, kernel_layout: str) -> bool:
    layouts = attributes.data_layout, attributes.kernel_layout, attributes.out_layout
    return layouts == ("NHWC", kernel_layout, "NHWC") and attributes.groups == 1 and set(attributes.dilation) == {1}


def _shape(value: Any) -> list[int]:
    return [int(side) for side in value.ty.shape]


def _convolution(lanes: int, builder: Any, call: Any, kernel: np.ndarray) -> Any:
    if not _is_plain(call.attrs, "HWIO"):
        return None
    _, height, width, _ = shape = _shape(call)
    layout = kernel.shape[:2], list(call.attrs.strides), list(call.attrs.padding), (height, width)
    patches = builder.emit_te(_patches, call.args[0], *layout, primfunc_attrs=UNFUSED)
    product = _product(lanes, builder, patches, kernel.reshape(-1, shape[3]))
    return builder.call_te(
        lambda rows: te.compute(shape, lambda n, y, x, c: rows[(n * height + y) * width + x, c]), product
    )


def _transposed(lanes: int, builder: Any, call: Any, kernel: np.ndarray) -> Any:
    """As a plain convolution with a channel for each place in a stride, which multiplies no inserted zeros."""
    (down, across), (top, left, *_) = map(int, call.attrs.strides), map(int, call.attrs.padding)
    inputs, outputs, tall, wide = kernel.shape
    if not _is_plain(call.attrs, "IOHW") or tall % down or wide % across:
        return None
    shape, taps = _shape(call), (tall // down, wide // across)
    height, width = math.ceil((shape[1] + top) / down), math.ceil((shape[2] + left) / across)
    layout = taps, (1, 1), (taps[0] - 1, taps[1] - 1), (height, width)
    patches = builder.emit_te(_patches, call.args[0], *layout, primfunc_attrs=UNFUSED)
    by_tap = kernel.reshape(inputs, outputs, taps[0], down, taps[1], across)[:, :, ::-1, :, ::-1]
    product = _product(lanes, builder, patches, by_tap.transpose(2, 4, 0, 3, 5, 1).reshape(-1, down * across * outputs))

    def pixel(rows: Any, n: Any, y: Any, x: Any, c: Any) -> Any:
        y, x = y + top, x + left
        return rows[(n * height + y // down) * width + x // across, (y % down * across + x % across) * outputs + c]

    return builder.call_te(lambda rows: te.compute(shape, lambda n, y, x, c: pixel(rows, n, y, x, c)), product)


def _dense(lanes: int, builder: Any, call: Any, matrix: np.ndarray) -> Any:
    if matrix.ndim != 2:
        return None
    shape = _shape(call)
    count = math.prod(shape[:-1])
    rows = builder.emit(relax.op.reshape(call.args[0], (count, len(matrix))))
    product = _product(lanes, builder, rows, matrix)
    return relax.op.reshape(builder.emit(relax.op.strided_slice(product, (0, 1), (0, 0), (count, shape[-1]))), shape)


def _patches(images: Any, taps: Any, strides: Any, padding: Any, size: Any) -> Any:
    """[example, row, column, tap's row, tap's column, channel]. Zeros lie beyond the edges."""
    count, height, width, channels = images.shape

    def value(n: Any, row: Any, column: Any, down: Any, across: Any, c: Any) -> Any:
        y, x = row * strides[0] + down - padding[0], column * strides[1] + across - padding[1]
        return te.if_then_else(te.all(y >= 0, y < height, x >= 0, x < width), images[n, y, x, c], 0.0)

    return te.compute((count, *size, *taps, channels), value)


def _product(lanes: int, builder: Any, rows: Any, matrix: np.ndarray) -> Any:
    """`rows` times `matrix`, with spare columns that fill the last tile."""
    depth, columns = matrix.shape
    count = math.prod(_shape(rows)) // depth
    wide = lanes * min(TILE_VECTORS, math.ceil(columns / lanes))
    packed = np.pad(matrix, ((0, 0), (0, -columns % wide))).reshape(depth, -1, wide).transpose(1, 0, 2)

    def multiply(left: Any, right: Any) -> Any:
        k, tall = te.reduce_axis((0, depth)), min(count, TILE_ROWS)
        shape = math.ceil(count / tall), tall, len(packed), wide
        # The last tile's spare rows repeat the last row, so that no tile needs a test.
        return te.compute(
            shape, lambda m, i, n, j: te.sum(left[te.min(m * tall + i, count - 1), k] * right[n, k, j], k), PRODUCT
        )

    flat = builder.emit(relax.op.reshape(rows, (count, depth)))
    tiles = builder.emit_te(multiply, flat, relax.const(np.ascontiguousarray(packed)), primfunc_attrs=UNFUSED)
    return builder.emit(relax.op.reshape(tiles, (-1, len(packed) * wide)))


class _Rule(dlight.ScheduleRule):
    def __init__(self, lanes: int) -> None:
        self._lanes = lanes

    def apply(self, func: Any, target: Any, tunable: bool) -> Any:
        schedule = tvm.s_tir.Schedule(func)
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
        if [schedule.get(block).name_hint for block in blocks] == [PRODUCT]:
            _tile(schedule, blocks[0])
            return schedule
        for block in blocks:
            kinds = [axis.iter_type for axis in schedule.get(block).iter_vars]
            loops = schedule.get_loops(block)
            if len(loops) == len(kinds) and REDUCING in kinds[1:] and kinds[0] != REDUCING:
                # Sums over pixels go along the channels, which lie side by side.
                first = kinds.index(REDUCING)
                schedule.reorder(*loops[first:], loops[first - 1])
                schedule.decompose_reduction(block, loops[first])
            elif REDUCING not in kinds:
                with contextlib.suppress(tvm.s_tir.ScheduleError):
                    schedule.compute_inline(block)
        return schedule


def _tile(schedule: Any, block: Any) -> None:
    down, row, across, column, depth = schedule.get_loops(block)
    weights = math.prod(int(schedule.get(loop).extent) for loop in (across, column, depth))
    outer = (down, across) if weights <= CACHED_WEIGHTS else (across, down)
    schedule.reorder(*outer, depth, row, column)
    written = schedule.cache_write(block, 0, "local")
    schedule.reverse_compute_at(written, outer[1], preserve_unit_loops=True)
    schedule.vectorize(schedule.get_loops(written)[-1])
    schedule.unroll(row)
    schedule.vectorize(column)
    schedule.decompose_reduction(block, depth)
