"""What type checkers and editors see. A test holds it to `_exports.py`."""

from wengert import (
    abstract_arrays as abstract_arrays,
    ad_checkpoint as ad_checkpoint,
    api_util as api_util,
    checkpoint_policies as checkpoint_policies,
    compat as compat,
    core as core,
    custom_batching as custom_batching,
    custom_derivatives as custom_derivatives,
    custom_transpose as custom_transpose,
    debug as debug,
    deploy as deploy,
    distributed as distributed,
    dlpack as dlpack,
    dtypes as dtypes,
    errors as errors,
    example_libraries as example_libraries,
    experimental as experimental,
    export as export,
    extend as extend,
    ffi as ffi,
    flatten_util as flatten_util,
    image as image,
    interpreters as interpreters,
    lax as lax,
    lib as lib,
    linear_util as linear_util,
    memory as memory,
    monitoring as monitoring,
    nn as nn,
    numpy as numpy,
    ops as ops,
    pickling as pickling,
    profiler as profiler,
    random as random,
    ref as ref,
    scipy as scipy,
    sharding as sharding,
    stages as stages,
    test_util as test_util,
    tree as tree,
    tree_util as tree_util,
    typing as typing,
    util as util,
)
from wengert._impl.api.assembling import (
    make_array_from_callback as make_array_from_callback,
    make_array_from_process_local_data as make_array_from_process_local_data,
    make_array_from_single_device_arrays as make_array_from_single_device_arrays,
)
from wengert._impl.api.checkpoint import checkpoint as checkpoint
from wengert._impl.api.constraints import reshard as reshard
from wengert._impl.api.describing import (
    live_arrays as live_arrays,
    print_environment_info as print_environment_info,
)
from wengert._impl.api.differentiation import (
    fwd_and_bwd as fwd_and_bwd,
    grad as grad,
    jvp as jvp,
    linear_transpose as linear_transpose,
    linearize as linearize,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from wengert._impl.api.distributed import clear_backends as clear_backends
from wengert._impl.api.inspection import (
    ShapeDtypeStruct as ShapeDtypeStruct,
    eval_shape as eval_shape,
    make_jaxpr as make_jaxpr,
)
from wengert._impl.api.jacobians import hessian as hessian, jacfwd as jacfwd, jacrev as jacrev
from wengert._impl.api.jit import clear_caches as clear_caches, jit as jit
from wengert._impl.api.pmap import pmap as pmap, soft_pmap as soft_pmap
from wengert._impl.api.shard_map import shard_map as shard_map, smap as smap
from wengert._impl.api.transfer import (
    block_until_ready as block_until_ready,
    copy_to_host_async as copy_to_host_async,
    device_get as device_get,
    device_put as device_put,
    device_put_replicated as device_put_replicated,
    device_put_sharded as device_put_sharded,
    transfer_guard as transfer_guard,
)
from wengert._impl.api.vmap import vmap as vmap
from wengert._impl.api.xla_computation import xla_computation as xla_computation
from wengert._impl.base.config import (
    check_tracer_leaks as check_tracer_leaks,
    checked as checked,
    config as config,
    debug_infs as debug_infs,
    debug_key_reuse as debug_key_reuse,
    debug_nans as debug_nans,
    default_device as default_device,
    default_matmul_precision as default_matmul_precision,
    default_prng_impl as default_prng_impl,
    disable_jit as disable_jit,
    disable_rewrites as disable_rewrites,
    enable_checks as enable_checks,
    enable_custom_prng as enable_custom_prng,
    enable_custom_vjp_by_custom_transpose as enable_custom_vjp_by_custom_transpose,
    enable_x64 as enable_x64,
    explain_cache_misses as explain_cache_misses,
    jax2tf_associative_scan_reductions as jax2tf_associative_scan_reductions,
    legacy_prng_key as legacy_prng_key,
    log_compiles as log_compiles,
    make_user_context as make_user_context,
    memory_budget as memory_budget,
    no_execution as no_execution,
    no_tracing as no_tracing,
    numpy_dtype_promotion as numpy_dtype_promotion,
    numpy_rank_promotion as numpy_rank_promotion,
    print_after as print_after,
    softmax_custom_jvp as softmax_custom_jvp,
    threefry_partitionable as threefry_partitionable,
    transfer_guard_device_to_device as transfer_guard_device_to_device,
    transfer_guard_device_to_host as transfer_guard_device_to_host,
    transfer_guard_host_to_device as transfer_guard_host_to_device,
)
from wengert._impl.base.dtypes import float0 as float0
from wengert._impl.control.callbacks import (
    effects_barrier as effects_barrier,
    pure_callback as pure_callback,
)
from wengert._impl.control.closures import (
    closure_convert as closure_convert,
    custom_gradient as custom_gradient,
)
from wengert._impl.control.custom_jvp import custom_jvp as custom_jvp
from wengert._impl.control.custom_vjp import custom_vjp as custom_vjp
from wengert._impl.core.array import Array as Array
from wengert._impl.core.avals import ShapedArray as ShapedArray
from wengert._impl.core.leaks import checking_leaks as checking_leaks
from wengert._impl.core.scopes import (
    ensure_compile_time_eval as ensure_compile_time_eval,
    named_call as named_call,
    named_scope as named_scope,
)
from wengert._impl.devices.devices import (
    Device as Device,
    default_backend as default_backend,
    device_count as device_count,
    devices as devices,
    local_device_count as local_device_count,
    local_devices as local_devices,
    process_count as process_count,
    process_index as process_index,
    process_indices as process_indices,
)
from wengert._impl.devices.mesh import make_mesh as make_mesh, set_mesh as set_mesh
from wengert._impl.devices.placement import Shard as Shard, typeof as typeof
from wengert._impl.devices.sharding import NamedSharding as NamedSharding, PartitionSpec
from wengert._impl.numpy.index_parsing import dslice
from wengert.api_util import flatten_fun_nokwargs as flatten_fun_nokwargs
from wengert.interpreters import ad as ad, pxla as pxla, xla as xla
from wengert.ref import (
    Ref as Ref,
    empty_ref as empty_ref,
    free_ref as free_ref,
    freeze as freeze,
    new_ref as new_ref,
)
from wengert.sparsity import sparse_hessian as sparse_hessian, sparse_jacobian as sparse_jacobian
from wengert.tree_util import (
    tree_flatten as tree_flatten,
    tree_leaves as tree_leaves,
    tree_map as tree_map,
    tree_structure as tree_structure,
    tree_transpose as tree_transpose,
    tree_unflatten as tree_unflatten,
    treedef_is_leaf as treedef_is_leaf,
)
from wengert.util import curry as curry

__version__: str
P = PartitionSpec
ds = dslice
host_count = process_count
host_id = process_index
host_ids = process_indices
jacobian = jacrev
remat = checkpoint

def load_ipython_extension(shell: object) -> None: ...
