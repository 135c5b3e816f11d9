"""Jaxprs as data, and back. Reading one infers every type again, which checks the file."""

from __future__ import annotations

import base64
import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from wengert._impl.base import config, dtypes
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.constants import Constant
from wengert._impl.core.jaxpr import Jaxpr, Literal, Var
from wengert._impl.core.sizes import Size, at_most
from wengert._impl.core.staging import StagingTrace
from wengert._impl.ops.fft import FftType
from wengert._impl.ops.keys import key_dtype_of
from wengert._impl.ops.ragged import Ragged
from wengert.export._container import expect
from wengert.export._operations import ATTRIBUTES, primitives
from wengert.export._sizes import encode_size, size_at
from wengert.random._keys import BUILT_IN

_ALIGNMENT, _MOST_AXES = 64, 64
_CHOICES: dict[str, type[enum.Enum]] = {"fft_type": FftType, "kind": Ragged}
_NUMBERS = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128""".split()
_NUMBERS += [*dtypes.ML_FLOAT_NAMES, *dtypes.ML_INTEGER_NAMES]


def _dtype_name(dtype: Any) -> str:
    if dtypes.kind(dtype) != "k":
        return "float0" if dtype == dtypes.float0 else dtype.name
    if dtype._impl not in BUILT_IN.values():
        raise NotImplementedError(f"Keys of the custom type {dtype} can't be exported.")
    return f"key<{dtype._impl.name}>"


def _named_dtype(name: str) -> Any:
    if name.startswith("key<"):
        return key_dtype_of(BUILT_IN[name[4:-1]])
    if name != "float0" and name not in _NUMBERS:
        raise ValueError(f"the dtype {name!r} is unknown")
    return dtypes.float0 if name == "float0" else dtypes.as_dtype(name)


def encode_type(aval: ShapedArray) -> dict[str, Any]:
    encoded = {"dtype": _dtype_name(aval.dtype), "shape": list(map(encode_size, aval.shape))}
    return encoded | ({"weak": True} if aval.weak_type else {})


def decode_type(encoded: Any, sizes: Mapping[str, Any]) -> ShapedArray:
    shape = tuple(size_at(x, sizes) for x in expect(list, encoded["shape"])[: _MOST_AXES + 1])
    if len(shape) > _MOST_AXES or any(at_most(x, -1) for x in shape):
        raise ValueError("a shape is impossible")
    return shaped(shape, _named_dtype(encoded["dtype"]), expect(bool, encoded.get("weak", False)))


class Writer:
    """Collects `functions`, `arrays` and their `data`."""

    def __init__(self) -> None:
        self.functions: list[Any] = []
        self.arrays: list[Any] = []
        self.data = bytearray()
        self._numbers: dict[Any, int] = {}

    def _array(self, x: ConcreteArray) -> int:
        value = x.storage
        key = x.aval, value.tobytes() if value.size <= 64 else id(value)
        if key not in self._numbers:
            self.data += bytes(-len(self.data) % (_ALIGNMENT if value.ndim else 1))
            self._numbers[key] = len(self.arrays)
            self.arrays.append(encode_type(x.aval) | {"offset": len(self.data)})
            self.data += value.tobytes()
        return self._numbers[key]

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.name
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, np.generic):
            return self._attribute(value.item())
        if type(value) is Size:
            return encode_size(value)
        if isinstance(value, tuple):
            return list(map(self._attribute, value))
        if isinstance(value, np.dtype | dtypes.ExtendedDType):
            return {"dtype": _dtype_name(value)}
        match value:
            case Jaxpr():
                return {"function": self.function(value)}
            case Constant():
                return {"array": self._array(value.array)}
            case ShapedArray():
                return {"type": encode_type(value)}
            case bytes():
                return {"bytes": base64.b64encode(value).decode()}
        raise NotImplementedError(f"The parameter {value!r} of an operation can't be exported.")

    def function(self, jaxpr: Jaxpr) -> int:
        if jaxpr not in self._numbers:
            made = (var for eqn in jaxpr.eqns for var in eqn.outvars)
            numbers = {var: i for i, var in enumerate([*jaxpr.invars, *made])}
            atom = lambda x: numbers[x] if type(x) is Var else -1 - self._array(x.array)
            steps = []
            for eqn in jaxpr.eqns:
                names = ATTRIBUTES[eqn.primitive.name].split()
                assert eqn.params.keys() == set(names), f"{eqn.primitive} has {[*eqn.params]}"
                attributes = {name: self._attribute(eqn.params[name]) for name in names}
                steps.append([eqn.primitive.name, list(map(atom, eqn.invars)), attributes])
            inputs, outputs = list(map(encode_type, jaxpr.in_avals)), list(map(atom, jaxpr.outvars))
            self._numbers[jaxpr] = len(self.functions)
            self.functions.append({"inputs": inputs, "steps": steps, "outputs": outputs})
        return self._numbers[jaxpr]


def read_arrays(encoded: Any, data: bytes) -> list[ConcreteArray]:
    arrays, end = [], 0
    for entry in expect(list, encoded):
        aval, start = decode_type(entry, {}), expect(int, entry["offset"])
        if not end <= start <= (end := start + aval.nbytes) <= len(data):
            raise ValueError("an array overlaps another, or is outside the data")
        stored = dtypes.storage_dtype(aval.dtype)
        value = np.frombuffer(data, np.uint8, aval.nbytes, start).copy()
        if aval.kind == "b" and value.max(initial=0) > 1:
            raise ValueError("a boolean is neither 0 nor 1")
        value = (
            value.view(stored).reshape(aval.shape) if aval.nbytes else np.zeros(aval.shape, stored)
        )
        arrays.append(ConcreteArray(aval, value))
    return arrays


class Reader:
    """Makes the jaxprs of a file, for some values of its sizes."""

    def __init__(self, arrays: list[ConcreteArray], sizes: Mapping[str, Any]) -> None:
        self._arrays, self._sizes = arrays, sizes
        self._functions: list[Jaxpr] = []

    def _attribute(self, value: Any) -> Any:
        if value is None or type(value) in (bool, str):
            return value
        if type(value) is list:
            return tuple(map(self._attribute, value))
        if type(value) is int or "sum" in value:
            return size_at(value, self._sizes)
        ((kind, content),) = value.items()
        match kind:
            case "dtype":
                return _named_dtype(content)
            case "function":
                return _item(self._functions, content)
            case "array":
                return Constant(_item(self._arrays, content))
            case "type":
                return decode_type(content, self._sizes)
            case "bytes":
                return base64.b64decode(content, validate=True)
        raise ValueError(f"the attribute {kind!r} is unknown")

    def _function(self, encoded: Any) -> Jaxpr:
        inputs = [Var(decode_type(x, self._sizes)) for x in expect(list, encoded["inputs"])]
        values, trace = list(inputs), StagingTrace()

        def atom(number: int) -> Any:
            if expect(int, number) >= 0:
                return values[number]
            if (array := self._arrays[-1 - number]).ndim:
                raise ValueError("a literal is no scalar")
            return Literal(array)

        for name, operands, attributes in expect(list, encoded["steps"]):
            primitive, atoms = primitives()[name], list(map(atom, expect(list, operands)))
            if attributes.keys() != set(ATTRIBUTES[name].split()):
                raise ValueError(f"{name} has the wrong attributes")
            params = {
                key: _CHOICES[key][x] if key in _CHOICES else self._attribute(x)
                for key, x in attributes.items()
            }
            if primitive.check_operands is not None:
                primitive.check_operands(*(x.aval for x in atoms), **params)
            values += trace.record(primitive, atoms, params)
            if values and values[-1].aval.ndim > _MOST_AXES:
                raise ValueError("a shape is impossible")
        return Jaxpr((), inputs, list(map(atom, expect(list, encoded["outputs"]))), trace.eqns)

    def read(self, functions: Any) -> Jaxpr:
        """The last of the functions. Each may refer only to those before it."""
        with config.enable_x64(True):
            for encoded in expect(list, functions):
                self._functions.append(self._function(encoded))
        return self._functions[-1]


def _item(items: list[Any], number: Any) -> Any:
    return items[number if expect(int, number) >= 0 else len(items)]
