"""NumPy's interface, for arrays that can be compiled, batched and differentiated.

Arrays are immutable, 64-bit types are off unless they are asked for, and lists are not accepted
in place of arrays.
"""

import importlib as _importlib
from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING, Any as _Any

from numpy import (
    array_repr as array_repr,
    array_str as array_str,
    can_cast as can_cast,
    character as character,
    complexfloating as complexfloating,
    euler_gamma as euler_gamma,
    flexible as flexible,
    floating as floating,
    generic as generic,
    get_printoptions as get_printoptions,
    index_exp as index_exp,
    inexact as inexact,
    integer as integer,
    iterable as iterable,
    newaxis as newaxis,
    number as number,
    object_ as object_,
    printoptions as printoptions,
    s_ as s_,
    save as save,
    savez as savez,
    set_printoptions as set_printoptions,
    signedinteger as signedinteger,
    unsignedinteger as unsignedinteger,
)
from numpy.exceptions import ComplexWarning as ComplexWarning

from wengert._impl.base import dtypes as _dtypes
from wengert._impl.base.dtypes import finfo as finfo, iinfo as iinfo
from wengert._impl.base.promotion import promote_types as promote_types
from wengert._impl.core.array import Array as _Array
from wengert._impl.numpy import methods as _methods
from wengert._impl.numpy.arithmetic import (
    absolute as absolute,
    clip as clip,
    divmod as divmod,
    fabs as fabs,
    float_power as float_power,
    floor_divide as floor_divide,
    fmax as fmax,
    fmin as fmin,
    fmod as fmod,
    heaviside as heaviside,
    positive as positive,
    power as power,
    reciprocal as reciprocal,
    remainder as remainder,
    sign as sign,
    square as square,
    true_divide as true_divide,
)
from wengert._impl.numpy.array_api import __array_namespace_info__ as __array_namespace_info__
from wengert._impl.numpy.calculus import (
    diff as diff,
    ediff1d as ediff1d,
    gradient as gradient,
    interp as interp,
    trapezoid as trapezoid,
    unwrap as unwrap,
)
from wengert._impl.numpy.conversion import (
    array as array,
    asarray as asarray,
    astype as astype,
    copy as copy,
    from_dlpack as from_dlpack,
    frombuffer as frombuffer,
    fromfile as fromfile,
    fromiter as fromiter,
    fromstring as fromstring,
    load as load,
)
from wengert._impl.numpy.convolution import convolve as convolve, correlate as correlate
from wengert._impl.numpy.creation import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    identity as identity,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from wengert._impl.numpy.cumulative import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
)
from wengert._impl.numpy.einsum import einsum as einsum, einsum_path as einsum_path
from wengert._impl.numpy.elementary import (
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctan2 as arctan2,
    arctanh as arctanh,
    cbrt as cbrt,
    cos as cos,
    cosh as cosh,
    deg2rad as deg2rad,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    hypot as hypot,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    rad2deg as rad2deg,
    sin as sin,
    sinc as sinc,
    sinh as sinh,
    sqrt as sqrt,
    tan as tan,
    tanh as tanh,
)
from wengert._impl.numpy.floating import (
    angle as angle,
    ceil as ceil,
    conjugate as conjugate,
    copysign as copysign,
    floor as floor,
    frexp as frexp,
    imag as imag,
    isclose as isclose,
    iscomplex as iscomplex,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    isneginf as isneginf,
    isposinf as isposinf,
    isreal as isreal,
    ldexp as ldexp,
    modf as modf,
    nan_to_num as nan_to_num,
    nextafter as nextafter,
    real as real,
    rint as rint,
    round as round,
    signbit as signbit,
    spacing as spacing,
    trunc as trunc,
)
from wengert._impl.numpy.grids import (
    c_ as c_,
    geomspace as geomspace,
    linspace as linspace,
    logspace as logspace,
    meshgrid as meshgrid,
    mgrid as mgrid,
    ogrid as ogrid,
    r_ as r_,
)
from wengert._impl.numpy.histograms import (
    bincount as bincount,
    histogram as histogram,
    histogram2d as histogram2d,
    histogram_bin_edges as histogram_bin_edges,
    histogramdd as histogramdd,
)
from wengert._impl.numpy.index_arrays import (
    argwhere as argwhere,
    diag_indices as diag_indices,
    diag_indices_from as diag_indices_from,
    flatnonzero as flatnonzero,
    indices as indices,
    ix_ as ix_,
    mask_indices as mask_indices,
    nonzero as nonzero,
    ravel_multi_index as ravel_multi_index,
    tril_indices as tril_indices,
    tril_indices_from as tril_indices_from,
    triu_indices as triu_indices,
    triu_indices_from as triu_indices_from,
    unravel_index as unravel_index,
)
from wengert._impl.numpy.integers import (
    gcd as gcd,
    lcm as lcm,
    packbits as packbits,
    unpackbits as unpackbits,
)
from wengert._impl.numpy.joining import (
    append as append,
    array_split as array_split,
    block as block,
    column_stack as column_stack,
    concat as concat,
    concatenate as concatenate,
    dsplit as dsplit,
    dstack as dstack,
    hsplit as hsplit,
    hstack as hstack,
    split as split,
    stack as stack,
    unstack as unstack,
    vsplit as vsplit,
    vstack as vstack,
)
from wengert._impl.numpy.logic import (
    bitwise_count as bitwise_count,
    equal as equal,
    greater as greater,
    greater_equal as greater_equal,
    invert as invert,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    logical_not as logical_not,
    not_equal as not_equal,
    right_shift as right_shift,
)
from wengert._impl.numpy.matrices import (
    diag as diag,
    diagflat as diagflat,
    diagonal as diagonal,
    trace as trace,
    tri as tri,
    tril as tril,
    triu as triu,
)
from wengert._impl.numpy.moments import mean as mean, std as std, var as var
from wengert._impl.numpy.padding import pad as pad, trim_zeros as trim_zeros
from wengert._impl.numpy.polynomials import (
    poly as poly,
    polyadd as polyadd,
    polyder as polyder,
    polydiv as polydiv,
    polyfit as polyfit,
    polyint as polyint,
    polymul as polymul,
    polysub as polysub,
    polyval as polyval,
    roots as roots,
    vander as vander,
)
from wengert._impl.numpy.products import (
    cross as cross,
    dot as dot,
    inner as inner,
    kron as kron,
    matmul as matmul,
    matvec as matvec,
    outer as outer,
    tensordot as tensordot,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
from wengert._impl.numpy.quantiles import (
    median as median,
    nanmedian as nanmedian,
    nanpercentile as nanpercentile,
    nanquantile as nanquantile,
    percentile as percentile,
    quantile as quantile,
)
from wengert._impl.numpy.reductions import (
    all as all,
    allclose as allclose,
    any as any,
    argmax as argmax,
    argmin as argmin,
    array_equal as array_equal,
    array_equiv as array_equiv,
    count_nonzero as count_nonzero,
    max as max,
    min as min,
    minmax as minmax,
    prod as prod,
    ptp as ptp,
    sum as sum,
)
from wengert._impl.numpy.repeating import (
    repeat as repeat,
    resize as resize,
    roll as roll,
    tile as tile,
)
from wengert._impl.numpy.scalar_types import (
    bool_ as bool_,
    complex64 as complex64,
    complex128 as complex128,
    dtype_class as _dtype_class,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    iscomplexobj as iscomplexobj,
    isdtype as isdtype,
    isrealobj as isrealobj,
    isscalar as isscalar,
    issubdtype as issubdtype,
    result_type as result_type,
    scalar_type as _scalar_type,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from wengert._impl.numpy.selection import piecewise as piecewise, select as select
from wengert._impl.numpy.sets import (
    intersect1d as intersect1d,
    isin as isin,
    setdiff1d as setdiff1d,
    setxor1d as setxor1d,
    union1d as union1d,
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from wengert._impl.numpy.shapes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    ndim as ndim,
    permute_dims as permute_dims,
    ravel as ravel,
    reshape as reshape,
    rollaxis as rollaxis,
    rot90 as rot90,
    shape as shape,
    size as size,
    squeeze as squeeze,
    swapaxes as swapaxes,
    transpose as transpose,
)
from wengert._impl.numpy.sorting import (
    argpartition as argpartition,
    argsort as argsort,
    digitize as digitize,
    lexsort as lexsort,
    partition as partition,
    searchsorted as searchsorted,
    sort as sort,
    sort_complex as sort_complex,
    top_k as top_k,
)
from wengert._impl.numpy.statistics import (
    average as average,
    corrcoef as corrcoef,
    cov as cov,
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
)
from wengert._impl.numpy.superseded import SUPERSEDED as _SUPERSEDED
from wengert._impl.numpy.taking import (
    choose as choose,
    compress as compress,
    delete as delete,
    extract as extract,
    fill_diagonal as fill_diagonal,
    insert as insert,
    place as place,
    put as put,
    put_along_axis as put_along_axis,
    take as take,
    take_along_axis as take_along_axis,
)
from wengert._impl.numpy.ufunc import (
    add as add,
    bitwise_and as bitwise_and,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    frompyfunc as frompyfunc,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
    logical_and as logical_and,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    subtract as subtract,
    ufunc as ufunc,
)
from wengert._impl.numpy.vectorize import (
    apply_along_axis as apply_along_axis,
    apply_over_axes as apply_over_axes,
    fromfunction as fromfunction,
    vectorize as vectorize,
)
from wengert._impl.numpy.where import where as where
from wengert._impl.numpy.windows import (
    bartlett as bartlett,
    blackman as blackman,
    hamming as hamming,
    hanning as hanning,
    i0 as i0,
    kaiser as kaiser,
)

# Second names.
ndarray = _Array
abs, divide, mod, pow = absolute, true_divide, remainder, power
acos, acosh, asin, asinh = arccos, arccosh, arcsin, arcsinh
atan, atan2, atanh = arctan, arctan2, arctanh
degrees, radians, conj, around, amax, amin = rad2deg, deg2rad, conjugate, round, max, min
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
bool, int_, uint, float_, complex_ = bool_, int64, uint64, float64, complex128
single, double, csingle, cdouble = float32, float64, complex64, complex128

__array_api_version__ = _methods.ARRAY_API_VERSION

# These are made at first use, because ml_dtypes and the submodules take long to import.
_SUBMODULES = ("fft", "linalg")
_NARROW_TYPES = (*_dtypes.ML_FLOAT_NAMES, *_dtypes.ML_INTEGER_NAMES)


if TYPE_CHECKING:
    from numpy import dtype as dtype

    from wengert.numpy import fft as fft, linalg as linalg

    bfloat16: _Any
    float8_e3m4: _Any
    float8_e4m3: _Any
    float8_e4m3b11fnuz: _Any
    float8_e4m3fn: _Any
    float8_e4m3fnuz: _Any
    float8_e5m2: _Any
    float8_e5m2fnuz: _Any
    float8_e8m0fnu: _Any
    float6_e2m3fn: _Any
    float6_e3m2fn: _Any
    float4_e2m1fn: _Any
    int1: _Any
    int2: _Any
    int4: _Any
    uint1: _Any
    uint2: _Any
    uint4: _Any
    DeviceArray: _Any
    NINF: _Any
    NZERO: _Any
    PINF: _Any
    PZERO: _Any
    alltrue: _Any
    cumproduct: _Any
    fix: _Any
    in1d: _Any
    msort: _Any
    product: _Any
    round_: _Any
    row_stack: _Any
    sometrue: _Any
    trapz: _Any
else:  # so that a misspelt name is an error for a type checker too

    def __getattr__(name: str) -> _Any:
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name in _NARROW_TYPES:
            return globals().setdefault(name, _scalar_type(name))
        if name == "dtype":
            return _dtype_class()
        if name in _SUPERSEDED:
            return _SUPERSEDED[name]
        if name == "__all__":
            return [public for public in __dir__() if not public.startswith("_")]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_NARROW_TYPES, "dtype"})


del TYPE_CHECKING
