"""Where the names under `jax._src` are found. Paths are relative to that, and to `wengert`."""

# In these packages of JAX, every name is a module, which has the names of our public package.
PACKAGES = frozenset(
    "debugger export extend image lax nn numpy ops scipy.optimize third_party.scipy".split()
)

_AD = "interpreters.ad custom_derivatives"
_SHARDING = "sharding ."

# The public modules that have a private module's names, besides the one of the same path. "." is
# the top of the package. Submodules inherit the entry.
HOMES = {
    "ad_checkpoint": "checkpoint_policies .",
    "ad_util": _AD,
    "api": ". api_util extend.backend",
    "array": ".",
    "basearray": ". typing",
    "callback": ". experimental interpreters.mlir",
    "checkify": "experimental.checkify",
    "compilation_cache": "experimental.compilation_cache.compilation_cache",
    "compiler": "extend.backend",
    "config": ".",
    "core": "extend.core api_util sharding ref experimental.hijax .",
    "custom_derivatives": ".",
    "debugger": "debug",
    "debugging": "debug",
    "dispatch": "interpreters.xla",
    "dtypes": "experimental",
    "effects": "extend.core",
    "environment_info": ".",
    "extend": "extend.random",
    "hijax": "experimental.hijax",
    "indexing": ".",
    "interpreters.ad": _AD,
    "interpreters.partial_eval": "ad_checkpoint",
    "interpreters.pxla": "extend.backend",
    "layout": "experimental.layout",
    "linear_util": "extend.linear_util",
    "lax": "extend.core.primitives",
    "mesh": _SHARDING,
    "mesh_utils": "experimental.mesh_utils",
    "named_sharding": _SHARDING,
    "ops": "scipy.special",
    "partition_spec": _SHARDING,
    "pjit": "experimental.pjit experimental.layout extend.core.primitives sharding .",
    "pmap": ".",
    "prng": "extend.random",
    "public_test_util": "test_util",
    "random": "extend.random",
    **dict.fromkeys(["random.prng", "random.rbg", "random.threefry2x32"], "compat._src.prng"),
    "ref": ".",
    "shard_map": ". experimental.shard_map",
    "sharding_impls": _SHARDING,
    "source_info_util": "extend.source_info_util",
    "state": "ref",
    "third_party": "",
    "third_party.scipy": "scipy.interpolate scipy.linalg scipy.special",
    "tpu": "",
    "tpu.linalg": "lax.linalg",
    "traceback_util": "",
    "xla_bridge": "extend.backend .",
}

# The submodules of the packages that hold other names too.
SUBMODULES = {
    "lax.control_flow": "common conditionals loops solves",
    "random": "core prng rbg threefry2x32",
    "scipy.stats": "_core kde",
    "state": "primitives types",
    "tpu.linalg": "qdwh",
}

# Private names that no public module has, as "module:name". A bare "module:" keeps the name.
EXCEPTIONS = {
    "ad_util": {
        "add_any_p": "interpreters.ad:add_jaxvals_p",
        "p2tz": "_impl.transforms.tangents:zero_tangent",
        "stop_gradient_p": "lax:",
    },
    "api": {"_dtype": "dtypes:result_type"},
    "array": {"ArrayImpl": "_impl.core.array:ConcreteArray"},
    "checkify": dict.fromkeys(
        "BatchedError DivisionByZeroError FailedCheckError JaxException NaNError OOBError".split(),
        "experimental.checkify._errors:",
    ),
    "core": {
        "_sds_aval_mapping": "_impl.core.array:abstractify",
        "trace_ctx": "_impl.core.trace:state",
    },
    "dispatch": {"wait_for_tokens": ".:effects_barrier"},
    "dtypes": {
        "ExtendedDType": "_impl.base.dtypes:",
        "TypePromotionError": "_impl.base.errors:",
        "dtype": "lax:",
        "finfo": "numpy:",
        "iinfo": "numpy:",
        "promote_types": "numpy:",
        "to_inexact_dtype": "_impl.base.dtypes:to_inexact",
        "to_numeric_dtype": "_impl.numpy.promotion:to_numeric",
        "check_and_canonicalize_user_dtype": "_impl.base.dtypes:check_user_dtype",
        **{
            f"default_{kind}_dtype": f"_impl.base.dtypes:default_{kind}"
            for kind in ("complex", "float", "int", "uint")
        },
    },
    "image.scale": {"_resize": "image._resampling:resize"},
    "interpreters.ad": dict.fromkeys(
        ["CustomJVPException", "CustomVJPException"],
        "_impl.control.custom_call:CustomDerivativeError",
    ),
    "interpreters.partial_eval": {"DynamicJaxprTracer": "_impl.core.staging:StagedTracer"},
    # NumPy data that remembers being weakly typed. Here, an array does that.
    "literals": {"TypedNdArray": "_impl.core.array:ConcreteArray"},
    "numpy.util": {"_broadcast_to": "numpy:broadcast_to", "_where": "numpy:where"},
    "pjit": {"with_sharding_constraint": "lax:"},
    "state.types": {"AbstractRef": "ref:", "TransformedRef": "_impl.numpy.references:"},
    "traceback_util": {
        "UnfilteredStackTrace": "_impl.base.source:",
        "_exclude_paths": "_impl.base.source:excluded_paths",
        "api_boundary": "_impl.base.source:",
        "register_exclusion": "_impl.base.source:",
    },
    "tree_util": {
        "_registry": "_impl.base.tree_nodes:REGISTRY",
        "flatten_one_level": "_impl.base.tree:",
    },
    "util": {"canonicalize_axis": "_impl.ops.families:"},
}
