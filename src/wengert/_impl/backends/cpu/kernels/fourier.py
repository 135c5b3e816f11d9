"""Fourier transforms of many lines at once, one line in each lane of a vector.

A block of lines is copied to scratch memory, transformed in place by decimation in frequency
(Gentleman and Sande, 1966), and copied out in digit-reversed order. A real line of even length is
transformed as a complex one of half that length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from wengert._impl.backends.cpu.kernels.matmul_packing import turn_over
from wengert._impl.backends.cpu.system.pool import parallel_for
from wengert._impl.backends.cpu.system.scratch import define_task
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, Type, make_type
from wengert._impl.backends.llvm.values import Operand, Value
from wengert._impl.compiler import tuning
from wengert._impl.ops.fft_lowering import FourierCall, radices_of

Complex = tuple[Value, Value]
_Places = Callable[[Value], Value]
_Roots = Callable[[Value], Complex]  # k -> exp(-2 pi i k / length), in every lane
_COMPLEX, _FROM_REAL, _TO_REAL = range(3)


def emit_fourier_call(
    function: Function, target: FourierCall, sources: Sequence[Value], results: Sequence[Value]
) -> None:
    """Both `sources` and `results` are a real part, and perhaps an imaginary one."""
    module, half = function.module, target.length // 2
    mode = _COMPLEX
    if target.length == 2 * half > 2 and target.sign < 0:
        if len(sources) == 1 and len(results) == 2 and target.kept <= half + 1:
            mode = _FROM_REAL
        elif len(sources) == 2 and len(results) == 1 and target.given <= half + 1:
            mode = _TO_REAL
    length = half if mode else target.length
    radices = radices_of(length)
    order = np.append(np.arange(length).reshape(radices).T, length)
    roots = np.exp(-2j * np.pi / target.length * np.arange(target.length)).view(float)
    roots[np.abs(roots) < 1e-15] = 0
    tables = [np.array([*radices, 0], np.int32), order.astype(np.int32), roots.astype(target.dtype)]
    addresses = [function.address_of(module.data(table.tobytes())) for table in tables]
    stacks, lines = target.stacks, target.lines
    blocks = stacks * -(-lines * target.dtype.itemsize // module.target.vector_bytes)
    elements, tasks = stacks * lines * length, 1
    if 2 * elements * target.dtype.itemsize >= tuning.THREADED_FFT_BYTES:
        tasks = min(-(-elements // tuning.FFT_TASK_ELEMENTS), blocks, tuning.MOST_FFT_TASKS)
    sizes = length, target.given, target.kept, lines, blocks, tasks
    form = _Form(8 * target.dtype.itemsize, mode, target.is_contiguous, frozenset(radices))
    # Exchanging the two parts, before and after, reverses the sign.
    both = lambda parts: [*parts, function.constant(0, PTR)][:2][:: -target.sign]
    fields = [
        *both(sources),
        *both(results),
        *addresses,
        *(function.value(int(n), I64) for n in sizes),
    ]
    context = function.allocate(8 * len(fields))
    for i, field in enumerate(fields):
        function.store(field, context + 8 * i)

    def emit(task: Function, scratch: Value) -> None:
        task.call_external(_routine(form), None, *task.arguments[:2], scratch)

    # A vector of lines, and then the pairs of an odd pass or the last bin of a real line.
    task = define_task(module, 2 * module.target.vector_bytes * (length + max(radices)), emit)
    if tasks > 1:
        parallel_for(function, function.address_of(task), context, tasks)
    else:
        function.call(task, None, context, function.constant(0, I64))


class _Form(NamedTuple):
    """What a routine is compiled for. A first call waits only for the code that it runs."""

    bits: int
    mode: int
    is_contiguous: tuple[bool, bool]
    radices: frozenset[int]

    def kinds(self) -> tuple[int, ...]:
        """Of its passes: 4, 2, and 1 for any odd radix."""
        return tuple(sorted({x if x in (2, 4) else 1 for x in self.radices}, reverse=True))


def _routine(form: _Form) -> Routine:
    return _transform(form._replace(radices=frozenset(form.kinds())))


@cache
def _transform(form: _Form) -> Routine:
    numbers = form.bits, form.mode, *map(int, form.is_contiguous), *form.kinds()
    name = "_".join(map(str, ("wengert_fourier", *numbers)))
    return Routine(name, partial(_build, name, form))


def _vector(bits: int, module: Module) -> Type:
    return make_type("f", bits, 8 * module.target.vector_bytes // bits)


def _root(table: Value, vector: Type, k: Value) -> Complex:
    f = table.function
    cos, sin = (f.load(vector.scalar, f.offset(table, 2 * k + part, vector)) for part in (0, 1))
    return cos.splat(vector.lanes), sin.splat(vector.lanes)


@cache
def _pass(bits: int, kind: int) -> Routine:
    """`(block, roots, spacing of the roots, radix, length, span)`."""

    def build(module: Module) -> None:
        f, vector = module.function(None, PTR, PTR, I64, I64, I64, I64), _vector(bits, module)
        start, table, spacing, radix, length, span = f.arguments
        block, roots = _Block(f, vector, start), lambda k: _root(table, vector, k * spacing)
        if kind == 1:
            _emit_odd_pass(f, block, radix, length, span, roots)
        else:
            _emit_pass(f, block, kind, length, span, roots)
        module.define(f, name)

    return Routine(name := f"wengert_fourier_pass_{bits}_{kind}", build)


class _Block:
    """A vector of lines in scratch memory."""

    def __init__(self, f: Function, type: Type, start: Value) -> None:
        self._f, self.type, self._bytes = f, type, type.lanes * type.element_bytes
        self._start = start

    def place(self, i: Value, part: Operand) -> Value:
        return self._start + (2 * i + part) * self._bytes

    def __getitem__(self, i: Value) -> Complex:
        return self._f.load(self.type, self.place(i, 0)), self._f.load(self.type, self.place(i, 1))

    def __setitem__(self, i: Value, parts: Sequence[Value]) -> None:
        for part, value in enumerate(parts):
            self._f.store(value, self.place(i, part))


def _build(name: str, form: _Form, module: Module) -> None:
    f, vector = module.function(None, PTR, I64, PTR), _vector(form.bits, module)
    context, task, scratch = f.arguments
    radices, order, table = (f.load(PTR, context + 8 * i) for i in range(4, 7))
    length, given, kept, lines, blocks, tasks = (f.load(I64, context + 8 * i) for i in range(7, 13))
    element, lanes = vector.scalar, vector.lanes
    block, across = _Block(f, vector, scratch), (lines + (lanes - 1)) / lanes
    from_real, to_real = int(form.mode == _FROM_REAL), int(form.mode == _TO_REAL)
    reversed_place = lambda i: f.load(I32, order + 4 * i).to(I64)
    roots = partial(_root, table, vector)

    def copy(array: Value, count: Value, in_block: _Places, is_source: bool) -> None:
        """Move the first `count` elements of one part of the block's lines."""
        is_contiguous = form.is_contiguous[not is_source]
        width = lanes if is_contiguous else 1
        with f.loop(0, count, width) as i:
            # What would overhang moves back, and so repeats some of its neighbour's stores.
            i = f.minimum(i, count - width)
            if is_contiguous:
                offsets = [(stack * lines + line + row) * count + i for row in range(lanes)]
            else:
                offsets = [(stack * count + i) * lines + line]
                f.prefetch(f.offset(array, offsets[0] + 32 * lines, element), level=2)
            ends = (
                [f.offset(array, offset, element) for offset in offsets],
                [in_block(i + k) for k in range(width)],
            )
            origins, targets = ends if is_source else ends[::-1]
            vectors = [f.load(block.type, origin) for origin in origins]
            for vector, target in zip(turn_over(vectors), targets):
                f.store(vector, target)

    with f.nonempty_loop(task * blocks / tasks, (task + 1) * blocks / tasks) as number:
        stack, line = number / across, f.minimum(number % across * lanes, lines - lanes)
        with f.nonempty_loop(0, 2 - from_real) as part:
            source = f.load(PTR, context + 8 * part)
            count = f.select(source.to(I64).eq(0), f.constant(0, I64), given)
            in_order = lambda i: block.place(part * 0, (i << 1 - from_real) + part)
            copy(source, count, in_order, True)
            with f.loop(count, (length << from_real) + to_real) as i:
                f.store(f.constant(0, block.type), in_order(i))
        if to_real:
            for end in (length * 0, length):  # which stand for themselves alone, and are real
                block[end] = 2 * block[end][0], f.constant(0, block.type)
            _mix_halves(f, block, length, lambda i: i, roots, 0.5)
        _emit_passes(form, scratch, table, length, radices)
        if from_real:
            block[length] = block[length * 0]
            _mix_halves(f, block, length, reversed_place, roots, -0.5)
        with f.nonempty_loop(0, 2) as part:
            result = f.load(PTR, context + 16 + 8 * part)
            count = f.select(result.to(I64).eq(0), f.constant(0, I64), kept)
            finished = lambda i: block.place(reversed_place(i >> to_real), part + (i & to_real))
            copy(result, count, finished, False)
    module.define(f, export_as=name)


def _mix_halves(
    f: Function, block: _Block, half: Value, places: _Places, roots: _Roots, weight: float
) -> None:
    """Between the spectrum of a real line and that of its pairs. Bins k and `half - k` mix."""
    with f.nonempty_loop(0, (half >> 1) + 1) as k:
        low, high = places(k), places(half - k)
        x, y = block[low], block[high]
        even, odd = _sum_and_difference(x, (y[0], -y[1]))
        odd = _product(f, odd, roots(k))
        minus, plus = _conjugate_pair(
            (even[0] * 0.5, even[1] * 0.5), (odd[0] * weight, odd[1] * weight)
        )
        block[high] = minus[0], -minus[1]
        block[low] = plus


def _emit_passes(form: _Form, block: Value, roots: Value, length: Value, radices: Value) -> None:
    f = block.function
    span, next_radix = f.variable(length), f.variable(radices)
    with f.forever() as passes:
        radix = f.load(I32, next_radix.value).to(I64)
        passes.exit_if(radix.eq(0))
        arguments = block, roots, f.constant(2 if form.mode else 1, I64), radix, length, span.value
        for kind in form.kinds():
            with f.when((radix & 1).ne(0) if kind == 1 else radix.eq(kind)):
                f.call_external(_pass(form.bits, kind), None, *arguments)
        span.value, next_radix.value = span.value / radix, next_radix.value + 4


def _emit_pass(
    f: Function, block: _Block, radix: int, length: Value, span: Value, roots: _Roots
) -> None:
    """Turn each transform of `span` elements into 2 or 4 shorter ones."""
    part, step = span / radix, length / span
    with f.nonempty_loop(0, part) as j:
        twiddles = [roots(j * step * q) for q in range(1, radix)]
        with f.nonempty_loop(j, length, span) as first:
            places = [first + part * q for q in range(radix)]
            block[first], *rest = _butterfly([block[i] for i in places])
            for i, y, twiddle in zip(places[1:], rest, twiddles):
                block[i] = _product(f, y, twiddle)


def _emit_odd_pass(
    f: Function, block: _Block, radix: Value, length: Value, span: Value, roots: _Roots
) -> None:
    """The same for any odd radix. Elements q and radix - q share a cosine and a sine."""
    part, step, turn, half = span / radix, length / span, length / radix, (radix + 1) >> 1
    pairs = _Block(f, block.type, block.place(length, 0))
    with f.nonempty_loop(0, length, span) as start, f.nonempty_loop(0, part) as j:
        first = start + j
        x = block[first]
        total = [f.variable(value) for value in x]
        with f.nonempty_loop(1, half) as q:
            both = _sum_and_difference(block[first + part * q], block[first + part * (radix - q)])
            pairs[q], pairs[radix - q] = both
            for variable, value in zip(total, both[0]):
                variable.value += value
        block[first] = [variable.value for variable in total]
        with f.nonempty_loop(1, half) as k:
            sums = [f.variable(value) for value in (*x, *[f.constant(0, block.type)] * 2)]
            angle = f.variable(k * turn)
            with f.nonempty_loop(1, half) as q:
                cos, sin = roots(angle.value)
                terms = zip((*pairs[q], *pairs[radix - q]), (cos, cos, sin, sin))
                for variable, (term, weight) in zip(sums, terms):
                    variable.value = f.multiply_add(term, weight, variable.value)
                later = angle.value + k * turn
                angle.value = f.select(later < length, later, later - length)
            a, b, c, d = (variable.value for variable in sums)
            for i, y in zip((radix - k, k), _conjugate_pair((a, b), (c, d))):
                block[first + part * i] = _product(f, y, roots(j * step * i))


def _product(f: Function, x: Complex, y: Complex) -> Complex:
    return f.multiply_add(x[0], y[0], -(x[1] * y[1])), f.multiply_add(x[0], y[1], x[1] * y[0])


def _sum_and_difference(x: Complex, y: Complex) -> tuple[Complex, Complex]:
    return (x[0] + y[0], x[1] + y[1]), (x[0] - y[0], x[1] - y[1])


def _conjugate_pair(even: Complex, odd: Complex) -> tuple[Complex, Complex]:
    """`even - i odd` and `even + i odd`."""
    return (even[0] + odd[1], even[1] - odd[0]), (even[0] - odd[1], even[1] + odd[0])


def _butterfly(x: Sequence[Complex]) -> Sequence[Complex]:
    """The transform of 2 or 4 values."""
    if len(x) == 2:
        return _sum_and_difference(*x)
    sums, differences = zip(*map(_sum_and_difference, x[:2], x[2:]))
    (y0, y2), (y1, y3) = _sum_and_difference(*sums), _conjugate_pair(*differences)
    return y0, y1, y2, y3
