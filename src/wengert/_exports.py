"""The public names at the top of the package, and where each is defined."""

SUBMODULES = frozenset(
    """
    ad_checkpoint checkpoint_policies custom_derivatives custom_transpose stages test_util
    abstract_arrays api_util core custom_batching debug experimental extend interpreters
    linear_util monitoring profiler typing util
    example_libraries
    compat dtypes errors flatten_util image lax nn numpy ops random scipy tree tree_util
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
    "_impl.api.transfer": "block_until_ready device_get device_put",
    "_impl.api.jit": "clear_caches jit",
    "_impl.api.unsupported": "Ref new_ref",
    "_impl.api.vmap": "vmap",
    "_impl.base.config": """
        check_tracer_leaks debug_infs debug_nans default_device default_matmul_precision
        default_prng_impl disable_jit enable_checks enable_custom_prng
        enable_custom_vjp_by_custom_transpose enable_x64 explain_cache_misses
        jax2tf_associative_scan_reductions log_compiles numpy_dtype_promotion numpy_rank_promotion
        threefry_partitionable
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
    "jacobian": "_impl.api.jacobians:jacrev",
    "remat": "_impl.api.checkpoint:checkpoint",
    "typeof": "_impl.core.array:aval_of",
}
