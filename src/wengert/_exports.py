"""The public names at the top of the package, and where each is defined."""

SUBMODULES = frozenset(
    """
    ad_checkpoint checkpoint_policies custom_derivatives custom_transpose stages test_util
    abstract_arrays api_util core custom_batching debug experimental extend interpreters
    lib linear_util memory monitoring profiler typing util
    example_libraries
    distributed sharding
    compat deploy dlpack dtypes errors export ffi flatten_util image lax nn numpy ops random scipy
    tree pickling ref tree_util
    """.split()
)

# module -> names
EXPORTS = {
    "_impl.api.differentiation": """
        fwd_and_bwd grad jvp linear_transpose linearize value_and_grad vjp
    """,
    "_impl.api.inspection": "ShapeDtypeStruct eval_shape make_jaxpr",
    "_impl.api.checkpoint": "checkpoint",
    "_impl.api.jacobians": "hessian jacfwd jacrev",
    "sparsity": "sparse_hessian sparse_jacobian",
    "_impl.api.assembling": """
        make_array_from_callback make_array_from_process_local_data
        make_array_from_single_device_arrays
    """,
    "_impl.api.describing": "live_arrays print_environment_info",
    "_impl.api.distributed": "clear_backends",
    "_impl.api.pmap": "pmap soft_pmap",
    "_impl.api.shard_map": "shard_map smap",
    "_impl.api.constraints": "reshard",
    "_impl.api.transfer": """
        block_until_ready copy_to_host_async device_get device_put device_put_replicated
        device_put_sharded transfer_guard
    """,
    "_impl.devices.devices": """
        Device default_backend device_count devices local_device_count local_devices process_count
        process_index process_indices
    """,
    "_impl.devices.mesh": "make_mesh set_mesh",
    "_impl.devices.placement": "Shard",
    "_impl.devices.sharding": "NamedSharding",
    "_impl.api.jit": "clear_caches jit",
    "_impl.api.vmap": "vmap",
    "_impl.api.xla_computation": "xla_computation",
    "_impl.base.config": """
        disable_rewrites print_after make_user_context no_execution no_tracing softmax_custom_jvp
        memory_budget
        check_tracer_leaks checked debug_infs debug_nans default_device default_matmul_precision
        default_prng_impl disable_jit enable_checks enable_custom_prng
        enable_custom_vjp_by_custom_transpose enable_x64 explain_cache_misses
        jax2tf_associative_scan_reductions log_compiles numpy_dtype_promotion numpy_rank_promotion
        debug_key_reuse legacy_prng_key threefry_partitionable transfer_guard_device_to_device
        transfer_guard_device_to_host transfer_guard_host_to_device
    """,
    "_impl.base.dtypes": "float0",
    "_impl.control.closures": "closure_convert custom_gradient",
    "_impl.control.callbacks": "effects_barrier pure_callback",
    "_impl.control.custom_jvp": "custom_jvp",
    "_impl.control.custom_vjp": "custom_vjp",
    "_impl.core.array": "Array",
    "_impl.core.leaks": "checking_leaks",
    "_impl.core.scopes": "ensure_compile_time_eval named_call named_scope",
    "_impl.core.avals": "ShapedArray",
    "ref": "Ref empty_ref free_ref freeze new_ref",
    "api_util": "flatten_fun_nokwargs",
    "util": "curry",
    "tree_util": """
        tree_flatten tree_leaves tree_map tree_structure tree_transpose tree_unflatten
        treedef_is_leaf
    """,
}

# name -> "module" or "module:attribute"
ALIASES = {
    "ad": "interpreters.ad",
    "xla": "interpreters.xla",
    "P": "_impl.devices.sharding:PartitionSpec",
    "ds": "_impl.numpy.index_parsing:dslice",
    "host_count": "_impl.devices.devices:process_count",
    "host_id": "_impl.devices.devices:process_index",
    "host_ids": "_impl.devices.devices:process_indices",
    "pxla": "interpreters.pxla",
    "jacobian": "_impl.api.jacobians:jacrev",
    "remat": "_impl.api.checkpoint:checkpoint",
    "typeof": "_impl.devices.placement:typeof",
}
