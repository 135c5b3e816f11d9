"""Each primitive has the rules that its traits call for, and each loop-IR step an emitter."""

import inspect
import re

import numpy as np
import pytest

import wengert.lax  # noqa: F401  (it defines the primitives)
from wengert._impl.backends.cpu.emit import group, program
from wengert._impl.backends.cpu.math import elementwise as emitters
from wengert._impl.backends.cpu.math.elementwise import EMITTED
from wengert._impl.backends.xla.stablehlo import module
from wengert._impl.compiler import primitives
from wengert._impl.compiler.loop_ir import products, program as ir
from wengert._impl.compiler.loop_ir.operations import COSTS
from wengert._impl.compiler.lowering import equations
from wengert._impl.compiler.simplify.complex_numbers import split_rule
from wengert._impl.compiler.simplify.control_flow import CONTROL_FLOW
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.primitive import Control, Movement, Primitive
from wengert._impl.ops.families import elementwise

BUILTIN = sorted((x for x in Primitive.instances if x.is_builtin), key=str)
# The compiler makes these itself, after all transformations, and only for the CPU.
LATE = {x for x in vars(primitives).values() if isinstance(x, Primitive) and x.numpy_rule is None}
LATE.update(primitives.HASH_WORDS)
NATIVE = [x for x in BUILTIN if primitives.is_native(x) and x.name != "hidden_constant"]


def takes_complex(primitive):
    """Whether an elementwise primitive of one to three operands accepts complex ones."""
    for count in (1, 2, 3):
        try:
            primitive.shape_rule(*[ShapedArray((), "complex64")] * count)
            return True
        except TypeError:
            pass
    return False


def missing_rules(primitive):
    name, movement = primitive.name, primitive.movement
    needs = {"lowering": is_lowered(primitive)}
    if primitive not in LATE and name != "size":
        needs["NumPy"] = primitive.numpy_rule or primitive.eager_rule
        needs["StableHLO"] = name in module._RULES or primitive.decomposition
    if primitive not in LATE and movement is not Movement.SOURCE:
        needs["batching"] = primitive.batch
        needs["derivative"] = primitive.jvp
    if primitive not in LATE and movement not in (None, Movement.SOURCE):
        needs["transpose"] = primitive.transpose
    if primitive.combiner is not None:
        needs["combiner"] = primitive.combiner in primitives.COMBINERS
    if primitives.is_elementwise(primitive):
        needs["complex"] = split_rule(primitive) or not takes_complex(primitive)
    return [rule for rule, found in needs.items() if not found]


def is_lowered(primitive):
    if primitives.is_elementwise(primitive):
        return primitives.operation_of(primitive, {"to_even": False}) in EMITTED
    return primitive.combiner or f'"{primitive.name}"' in inspect.getsource(equations)


@pytest.mark.parametrize("primitive", NATIVE, ids=str)
def test_a_native_primitive_has_the_rules_of_its_traits(primitive):
    assert not missing_rules(primitive)


def test_a_missing_rule_is_noticed(monkeypatch):
    monkeypatch.setattr(wengert.lax.rev_p, "batch", None)
    assert missing_rules(wengert.lax.rev_p) == ["batching"]


def test_every_other_primitive_can_be_compiled():
    split = {"real", "imag", "conj", "complex"}
    special = {*split, *CONTROL_FLOW, "sort", "foreign_call", "native_call", "parallel_map"}
    special.add("function_call")
    lost = [x for x in BUILTIN if not (primitives.is_native(x) or x.decomposition)]
    assert {x.name for x in lost} <= special


def test_control_flow_has_its_rules():
    for primitive in {x for x in BUILTIN if x.control is not None} - LATE:
        assert primitive.axis_batch and primitive.eager_rule, primitive
        assert primitive.decomposition or primitive.control is not Control.CALL, primitive


def test_every_operation_has_an_emitter():
    assert COSTS.keys() == EMITTED


def test_every_step_has_an_emitter():
    known = vars(ir) | vars(products)
    classes = [x for x in known.values() if isinstance(x, type) and issubclass(x, ir.Step)]
    steps = {x.__name__ for x in classes if not x.__subclasses__()}
    emitted = re.findall(r"case ir\.(\w+)\(\):", inspect.getsource(program))
    emitted += re.findall(r"isinstance\(member, (\w+)\)", inspect.getsource(group))
    assert steps - {"Fence"} == set(emitted)  # a fence only orders the schedule, which removes it


def test_a_native_primitive_takes_a_definition_a_cost_and_an_emitter(monkeypatch):
    cube_p = elementwise("cube", "f", lambda x: x**3, lambda t, r, x: t * 3 * x * x)
    monkeypatch.setitem(COSTS, "cube", 2)
    monkeypatch.setitem(emitters._OPERATIONS, "cube", emitters._Operation(lambda x: x * x * x))
    for size in (3, 1000):
        x = np.arange(size, dtype=np.float32) % 7
        values, slopes = wengert.jit(wengert.vmap(wengert.value_and_grad(cube_p.bind)))(x)
        np.testing.assert_array_equal([values, slopes], [x**3, 3 * x**2])
