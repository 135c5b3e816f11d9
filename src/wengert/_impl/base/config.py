"""The configuration flags, and the `config` object that reads and updates them by name."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from wengert._impl.base.flags import (
    FLAGS,
    Flag,
    TraceContext as TraceContext,
    thread_overrides as thread_overrides,
    trace_context as trace_context,
)

_GUARD_LEVELS = ("allow", "log", "disallow", "log_explicit", "disallow_explicit")
_PRECISIONS = tuple(
    """default high highest bfloat16 tensorfloat32 float32 bfloat16_3x fastest
    ANY_F8_ANY_F8_F32 ANY_F8_ANY_F8_F32_FAST_ACCUM ANY_F8_ANY_F8_ANY ANY_F8_ANY_F8_ANY_FAST_ACCUM
    F16_F16_F16 F16_F16_F32 BF16_BF16_BF16 BF16_BF16_F32 BF16_BF16_F32_X3 BF16_BF16_F32_X6
    BF16_BF16_F32_X9 TF32_TF32_F32 TF32_TF32_F32_X3 F32_F32_F32 F64_F64_F64""".split()
)


def _check_device(device: Any) -> None:
    if not (device in ("cpu", "gpu", "tpu") or hasattr(device, "platform")):
        raise ValueError(
            f"jax_default_device must be a device or a platform name such as 'cpu', got {device!r}."
        )


def _check_thread_count(count: int) -> None:
    if count < 1:
        raise ValueError(f"The number of threads must be at least 1, got {count}.")


def _check_cache_size(size: int) -> None:
    if size < -1:
        raise ValueError(f"jax_compilation_cache_max_size must be -1 or more, got {size}.")


def _check_budget(nbytes: int) -> None:
    if nbytes < 0:
        raise ValueError(f"A memory budget can't be negative, got {nbytes}.")


class _DisableFlag(Flag):
    """A flag whose context manager calls its argument `disable`."""

    def __call__(self, disable: Any = True) -> Any:  # type: ignore[override]
        return super().__call__(disable)


def _traced(name: str, default: Any, kind: type | tuple[str, ...], doc: str) -> Flag:
    return Flag("jax_" + name, default, kind, doc, traced=True)


def _plain(name: str, default: Any, kind: type | tuple[str, ...], doc: str) -> Flag:
    return Flag("jax_" + name, default, kind, doc)


enable_x64 = _traced("enable_x64", False, bool, "Allow 64-bit types, and default to them.")
explicit_x64_dtypes = _traced(
    "explicit_x64_dtypes",
    "warn",
    ("warn", "error", "allow"),
    "What asking for a 64-bit dtype by name does while x64 is off.",
)
cpu_flush_subnormals = _traced(
    "cpu_flush_subnormals", False, bool, "Arithmetic reads and writes subnormal numbers as zero."
)
disable_jit = _DisableFlag(
    "jax_disable_jit", False, bool, "Run `jit` and control flow as plain Python.", traced=True
)
debug_nans = _traced("debug_nans", False, bool, "Raise an error when an operation makes a NaN.")
debug_infs = _traced("debug_infs", False, bool, "Raise an error when an operation makes an inf.")
checked = Flag(
    "wengert_checked",
    False,
    bool,
    """Raise an error for an index out of bounds, or an integer division by zero.

    It holds under every transformation, and the error names the line and the index.

    Examples:
        >>> with jax.checked():
        ...     jax.jit(lambda x, i: x[i])(jnp.ones(3), 5)
        Traceback (most recent call last):
        IndexError: ...
    """,
    traced=True,
)
memory_budget = Flag(
    "wengert_memory_budget",
    None,
    int,
    """The most bytes that reverse mode keeps for loops. It runs steps again to stay within them.

    Put it around the call of `grad`, or of a compiled function that holds one. A budget that can't
    be met is refused with one that would do. Under an outer `vmap` it is each element's.

    Args:
        new_val: The number of bytes, or None for no limit.

    Examples:
        >>> decay = lambda x: jax.lax.fori_loop(0, 10_000, lambda _, x: jnp.sin(x), x).sum()
        >>> with jax.memory_budget(200_000):  # in place of 40 MB
        ...     slopes = jax.grad(decay)(jnp.zeros(1000))
        >>> float(slopes[0])
        1.0
    """,
    traced=True,
    check=_check_budget,
)
check_tracer_leaks = _traced(
    "check_tracer_leaks", False, bool, "Raise an error when a tracer outlives its transformation."
)
eager_constant_folding = _traced(
    "eager_constant_folding", False, bool, "While tracing, run operations on known values at once."
)
numpy_rank_promotion = _traced(
    "numpy_rank_promotion",
    "allow",
    ("allow", "warn", "raise"),
    "What happens when operands of different ranks are broadcast together.",
)
numpy_dtype_promotion = _traced(
    "numpy_dtype_promotion",
    "standard",
    ("standard", "strict"),
    "With 'strict', only weakly typed values are promoted implicitly.",
)
default_matmul_precision = _traced(
    "default_matmul_precision", None, _PRECISIONS, "The precision of products that name none."
)
default_prng_impl = _traced(
    "default_prng_impl",
    "threefry2x32",
    ("threefry2x32", "rbg", "unsafe_rbg", "philox2x32", "philox4x32", "threefry4x32"),
    "The generator of random keys that name none.",
)
enable_custom_prng = _traced("enable_custom_prng", False, bool, "`PRNGKey` makes typed keys.")
threefry_partitionable = _traced(
    "threefry_partitionable", True, bool, "Number Threefry's counters as JAX 0.5 and later do."
)
random_seed_offset = _traced("random_seed_offset", 0, int, "A number added to every random seed.")
legacy_prng_key = _traced(
    "legacy_prng_key", "allow", ("allow", "warn", "error"), "What using a raw uint32 key does."
)
high_dynamic_range_gumbel = _traced(
    "high_dynamic_range_gumbel", False, bool, "Gumbel sampling defaults to its 'high' mode."
)
random_normal_mode = _traced(
    "random_normal_mode", "low", ("low", "high", "highest"), "The default `mode` of `normal`."
)
enable_custom_vjp_by_custom_transpose = _traced(
    "enable_custom_vjp_by_custom_transpose",
    False,
    bool,
    "Build `custom_vjp` from `custom_jvp` and `custom_transpose`.",
)
default_device = Flag(
    "jax_default_device",
    None,
    object,
    "The device of computations whose arguments are not committed to one.",
    traced=True,
    check=_check_device,
)
transfer_guard = _traced(
    "transfer_guard", None, _GUARD_LEVELS, "What transfers do, where their own kind is not set."
)
transfer_guard_host_to_device = _traced(
    "transfer_guard_host_to_device", None, _GUARD_LEVELS, "What transfers to a device do."
)
transfer_guard_device_to_device = _traced(
    "transfer_guard_device_to_device", None, _GUARD_LEVELS, "What transfers between devices do."
)
transfer_guard_device_to_host = _traced(
    "transfer_guard_device_to_host", None, _GUARD_LEVELS, "What transfers from a device do."
)

log_compiles = _plain("log_compiles", False, bool, "Log each compilation.")
explain_cache_misses = _plain(
    "explain_cache_misses", False, bool, "Log why a jitted function is traced again."
)
no_tracing = _plain("no_tracing", False, bool, "Raise an error when `jit` has to trace.")
enable_checks = _plain("enable_checks", False, bool, "Check internal invariants, at some cost.")
jax2tf_associative_scan_reductions = _plain(
    "jax2tf_associative_scan_reductions",
    False,
    bool,
    "A hint for conversion to TensorFlow. It changes no result.",
)
traceback_filtering = _plain(
    "traceback_filtering",
    "auto",
    ("off", "tracebackhide", "remove_frames", "quiet_remove_frames", "auto"),
    "With 'off', tracebacks keep Wengert's own frames.",
)
num_cpu_devices = _plain("num_cpu_devices", -1, int, "The number of CPU devices; -1 for unset.")
platforms = _traced("platforms", None, str, "The platforms to use, separated by commas.")
platform_name = _traced("platform_name", "", str, "The default platform.")
enable_compilation_cache = _plain(
    "enable_compilation_cache", True, bool, "Allow compiled code to be kept on disk."
)
compilation_cache_dir = _plain("compilation_cache_dir", None, str, "Where compiled code is kept.")
compilation_cache_max_size = Flag(
    "jax_compilation_cache_max_size",
    -1,
    int,
    "The bytes of compiled code that are kept on disk; -1 for 256 MB.",
    check=_check_cache_size,
)
check_bounds = Flag(
    "wengert_check_bounds",
    False,
    bool,
    "Compiled code checks each load and store against its buffer, at a great cost.",
    traced=True,
)
print_after = Flag(
    "wengert_print_after",
    None,
    str,
    "The compiler's passes, or `all`, after which each program is printed to standard error.",
    traced=True,
)
disable_rewrites = Flag(
    "wengert_disable_rewrites",
    None,
    str,
    "The optional rewrites, or `all`, that the compiler leaves out.",
    traced=True,
)
num_threads = Flag(
    "wengert_num_threads",
    None,
    int,
    "The number of threads that run compiled code; None for one per available core.",
    check=_check_thread_count,
)

# Programs set these for XLA's or JAX's internals. They hold their values and change no result.
_HINTS: dict[str, Any] = {
    "array": True,
    "backend_target": "",
    "captured_constants_report_frames": 0,
    "captured_constants_warn_bytes": 2_000_000_000,
    "compilation_cache_include_metadata_in_key": False,
    "compiler_enable_remat_pass": True,
    "cpu_collectives_implementation": "gloo",
    "cpu_enable_async_dispatch": True,
    "cuda_visible_devices": "all",
    "debug_log_modules": "",
    "disable_most_optimizations": False,
    "distributed_debug": False,
    "enable_pgle": False,
    "exec_time_optimization_effort": 0.0,
    "include_full_tracebacks_in_locations": True,
    "log_checkpoint_residuals": False,
    "logging_level": "NOTSET",
    "memory_fitting_effort": 0.0,
    "memory_fitting_level": "O2",
    "optimization_level": "UNKNOWN",
    "persistent_cache_enable_xla_caches": "xla_gpu_per_fusion_autotune_cache_dir",
    "persistent_cache_min_compile_time_secs": 1.0,
    "persistent_cache_min_entry_size_bytes": 0,
    "pprint_use_color": True,
    "raise_persistent_cache_errors": False,
    "softmax_custom_jvp": False,
    "threefry_gpu_kernel_lowering": False,
    "traceback_in_locations_limit": 100,
    "tracer_error_num_traceback_frames": 5,
    "use_direct_linearize": True,
    "use_shardy_partitioner": True,
    "xla_backend": "",
}
for _name, _default in _HINTS.items():
    _plain(_name, _default, type(_default), "A hint that changes no result.")
softmax_custom_jvp = FLAGS["jax_softmax_custom_jvp"]


def _check_context(value: Any) -> None:
    hash(value)


def make_user_context(default_value: Any = None) -> Flag:
    """A context manager with a hashable `.value`. Under each value, `jit` traces afresh."""
    name, doc = f"user_context_{len(FLAGS)}", "A context from `make_user_context`."
    _check_context(default_value)
    return Flag(name, default_value, object, doc, traced=True, check=_check_context)


def _define_unsupported(name: str, default: Any) -> Flag:
    def check(value: Any) -> None:
        if value != default:
            raise NotImplementedError(f"Wengert supports only {name}={default!r}, got {value!r}.")

    return Flag(name, default, type(default), "Only the default is supported.", check=check)


debug_key_reuse = _define_unsupported("jax_debug_key_reuse", False)
no_execution = _define_unsupported("jax_no_execution", False)


def _find(name: str) -> Flag:
    if name not in FLAGS:
        cure = f" Did you mean 'jax_{name}'?" if f"jax_{name}" in FLAGS else ""
        raise AttributeError(f"Unrecognized config option: {name}.{cure}")
    return FLAGS[name]


class _FlagValues:
    """The flags as attributes that can be assigned, which JAX 0.3 calls `config.FLAGS`."""

    def __getattr__(self, name: str) -> Any:
        return _find(name).value

    def __setattr__(self, name: str, value: Any) -> None:
        _find(name).set_global(value)


class Config:
    """Reads and updates flags by name. Each flag is also an attribute: `config.jax_enable_x64`."""

    FLAGS = _FlagValues()

    def update(self, name: str, val: Any) -> None:
        """Set a flag for every thread that has not overridden it with a context manager."""
        _find(name).set_global(val)

    def read(self, name: str) -> Any:
        """The value of a flag in this thread."""
        return _find(name).value

    _read = read

    @property
    def values(self) -> dict[str, Any]:
        """All flags' values in this thread, by name."""
        return {name: flag.value for name, flag in FLAGS.items()}

    @property
    def x64_enabled(self) -> bool:
        return enable_x64.value

    @property
    def config(self) -> Config:
        """This object, so that the spelling `jax.config.config` works."""
        return self

    def __getattr__(self, name: str) -> Any:
        return _find(name).value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FLAGS:
            self.update(name, value)
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *FLAGS]

    def config_with_absl(self) -> None:
        """Define the flags in absl, so that its command-line parsing updates them."""
        if importlib.util.find_spec("absl") is None:
            return  # Nothing can parse flags with absl, then.
        absl_flags = importlib.import_module("absl.flags")
        for flag in FLAGS.values():
            if flag.name not in absl_flags.FLAGS:
                absl_flags.DEFINE_flag(_absl_flag(absl_flags, flag), module_name=__name__)

    def parse_flags_with_absl(self) -> None:
        """Define the flags in absl, and apply the `--jax_*` arguments in `sys.argv` now.

        absl's other flags can be read afterwards. They have their defaults until it parses them.
        """
        self.config_with_absl()
        if (absl_flags := sys.modules.get("absl.flags")) is not None:
            absl_flags.FLAGS.mark_as_parsed()
        arguments = iter(sys.argv[1:])
        for argument in arguments:
            if argument == "--":
                break
            name, equals, text = argument.removeprefix("--").partition("=")
            if not argument.startswith("--"):
                continue
            if name in FLAGS:
                flag = FLAGS[name]
                if not equals:
                    text = "true" if flag.kind is bool else next(arguments, "")
                flag.set_global(flag.parse(text, f"--{name}"))
            elif name.startswith("no") and name[2:] in FLAGS and FLAGS[name[2:]].kind is bool:
                FLAGS[name[2:]].set_global(False)


def _absl_flag(absl_flags: Any, flag: Flag) -> Any:
    class Mirror(absl_flags.Flag):
        def parse(self, argument: Any) -> None:
            flag.set_global(flag.parse(str(argument), f"--{flag.name}"))
            self.value = flag.get_global()
            self.present += 1

    parser, serializer = absl_flags.ArgumentParser(), absl_flags.ArgumentSerializer()
    mirror = Mirror(parser, serializer, flag.name, None, flag.__doc__, boolean=flag.kind is bool)
    mirror.value = flag.get_global()
    return mirror


config = Config()
