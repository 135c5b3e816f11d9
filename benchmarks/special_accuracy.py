"""Measure the error of the compiled special functions, and print it as a Markdown table.

    python benchmarks/special_accuracy.py [--samples N] [--worst] [FUNCTION ...]

Each function is compiled with `jit`, and each result is compared with mpmath's at the same,
already rounded, arguments. Where a function has roots that no formula could keep in place, the
error is relative to at least the scale that its row gives.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mpmath as mp
import numpy as np

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.backends.llvm.host import host_target
from wengert.scipy import linalg, special, stats

mp.mp.dps = 40


class Case(NamedTuple):
    name: str
    domain: str
    draw: Callable  # (random generator, count) -> arguments
    exact: Callable
    scale: Callable = lambda *arguments: 0
    function: Callable | None = None


def spread(low, high, signed=False):
    """Half evenly in the logarithm, and half evenly in the part of the range that is below 12."""

    def draw(rng, count):
        wide = np.exp(rng.uniform(np.log(low), np.log(high), count))
        x = np.where(rng.random(count) < 0.5, wide, rng.uniform(low, min(high, 12), count))
        return x * rng.choice([-1, 1], count) if signed else x

    return draw


def even(low, high):
    return lambda rng, count: rng.uniform(low, high, count)


def whole(low, high):
    return lambda rng, count: rng.integers(low, high + 1, count).astype(float)


def negative(draw):
    return lambda rng, count: -draw(rng, count)


def plane(draw):
    return lambda rng, count: draw(rng, count) + 1j * draw(rng, count)


def each(*draws):
    return lambda rng, count: [draw(rng, count) for draw in draws]


def gamma_points(rng, count):
    """Shapes, and points of which half lie within a few standard deviations of the mean."""
    a = spread(1e-4, 1e5)(rng, count)
    near = abs(a + 3 * np.sqrt(a) * rng.normal(size=count))
    return a, np.where(rng.random(count) < 0.5, near, spread(1e-8, 300)(rng, count))


def beta_points(rng, count):
    a, b = spread(1e-2, 1e3)(rng, count), spread(1e-2, 1e3)(rng, count)
    near = np.clip(rng.beta(a, b), 1e-20, 1 - 1e-7)
    return a, b, np.where(rng.random(count) < 0.5, near, rng.random(count))


def lower_gamma(a, x):
    if x > a + 1:
        return 1 - upper_gamma(a, x)
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a, x):
    with mp.extradps(min(int(mp.mpf(x - a - a * mp.log(x / a)) / 2), 400) + 10 if x > a else 10):
        return 1 - x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def gamma_slope(a, x):
    tail, step = (
        (lambda a: -upper_gamma(a, x)) if x > a else (lambda a: lower_gamma(a, x)),
        a / 10**15,
    )
    return (tail(a + step) - tail(a - step)) / (2 * step)


def sample_slope(a, x):
    return -gamma_slope(a, x) * mp.gamma(a) * mp.exp(x) * x ** (1 - a)


def polygamma(n, x):
    count = max(0, int(-x) + 1)
    steps = mp.fsum((x + k) ** (-n - 1) for k in range(count))
    return mp.psi(int(n), x + count) - (-1) ** int(n) * mp.factorial(n) * steps


def hurwitz(s, q):
    with mp.extradps(int(s * max(0, mp.log10(q)))):
        return mp.zeta(s, q)


def ndtri(p):
    tail = min(p, 1 - p)
    root = mp.findroot(lambda x: mp.log(mp.ncdf(-x) / tail), mp.sqrt(-2 * mp.log(2 * tail)))
    return root if p > 0.5 else -root


def owens_t(h, a):
    end = min(abs(a), 14 / abs(h))
    points = [0, *(x for x in (1, 10) if x < end), end]
    integral = mp.quad(lambda t: mp.exp(-h * h * t * t / 2) / (1 + t * t), points)
    return mp.sign(a) * integral * mp.exp(-h * h / 2) / (2 * mp.pi)


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def one(*arguments):
    return 1


def zero(*arguments):
    return 0


def wave(*arguments):
    """The amplitude of J and Y, where they oscillate."""
    *order, x = arguments
    return x**-0.5 * (x > max([0.5, *map(abs, order)]))


def scaled_i(v, x):
    return mp.besseli(v, x) * mp.exp(-x)


def scaled_k(v, x):
    return mp.besselk(v, x) * mp.exp(x)


def root_of(tail, function, *arguments):
    """Where `tail` has the last argument as its value. Our own result is the secant's start."""
    *shapes, q = arguments
    with wengert.enable_x64():
        start = mp.mpf(float(function(*map(float, arguments))))
    if start in (0, 1):
        raise ValueError
    near = start * (1 - mp.mpf(1e-20))
    return mp.findroot(lambda x: tail(*shapes, x) / q - 1, (start, near), tol=1e-30).real


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(df, x):
    half = lower_beta(df / 2, 0.5, df / (df + x * x)) / 2
    return half if x < 0 else 1 - half


def corner_of_logm(a, b, c):
    root = mp.sqrt(0.25 + b * c)
    return b * (mp.log(a + 0.5 + root) - mp.log(a + 0.5 - root)) / (2 * root)


QUANTILES = [
    ("gammaincinv", 1, lower_gamma, special.gammaincinv),
    ("gammainccinv", 1, upper_gamma, special.gammainccinv),
    ("betaincinv", 2, lower_beta, special.betaincinv),
    ("betainccinv", 2, lambda a, b, x: 1 - lower_beta(a, b, x), special.betainccinv),
    ("stats.t.ppf", 1, student, lambda df, q: stats.t.ppf(q, df)),
]
POSITIVE, SIGNED = each(spread(1e-30, 1e30)), each(spread(1e-10, 1e10, True))
NEGATIVE = each(negative(spread(1e-30, 1e4)))
GAMMA_DOMAIN = "1e-4 < a < 1e5"
# fmt: off
CASES = [
    Case("gammaln", "1e-30 < x < 1e30", POSITIVE, mp.loggamma),
    Case("gammaln", "-1e4 < x < 0; scale 1", NEGATIVE, lambda x: mp.log(abs(mp.gamma(x))), one),
    Case("digamma", "1e-30 < x < 1e30", POSITIVE, mp.digamma),
    Case("digamma", "-1e4 < x < 0; scale 1", NEGATIVE, mp.digamma, one),
    Case("grad(digamma)", "abs(x) < 1e3", each(spread(1e-10, 1e3, True)), lambda x: polygamma(1, x),
         function=wengert.vmap(wengert.grad(special.digamma))),
    Case("polygamma", "1 <= n <= 9, abs(x) < 100", each(whole(1, 9), spread(1e-3, 100, True)),
         polygamma, function=lax.polygamma),
    Case("gamma", "abs(x) < 171", each(spread(1e-30, 171, True)), mp.gamma),
    Case("loggamma", "complex, parts below 1e6; scale 1", each(plane(spread(1e-6, 1e6, True))),
         mp.loggamma, one),
    Case("betaln", "1e-6 < a, b < 1e9; scale 1", each(*[spread(1e-6, 1e9)] * 2),
         lambda a, b: mp.log(mp.beta(a, b)), one),
    Case("beta", "abs(a), abs(b) < 100", each(*[spread(1e-3, 100, True)] * 2), mp.beta),
    Case("poch", "abs(z) < 1e3, abs(m) < 12", each(spread(1e-3, 1e3, True), even(-12, 12)), mp.rf),
    Case("zeta", "1 < x < 40, q < 1e6", each(even(1.001, 40), spread(1e-3, 1e6)), hurwitz),
    Case("zeta", "Riemann's, abs(x) < 50", each(spread(1e-3, 50, True)), mp.zeta),
    Case("gammainc", GAMMA_DOMAIN, gamma_points, lower_gamma),
    Case("gammaincc", GAMMA_DOMAIN, gamma_points, upper_gamma),
    Case("igamma_grad_a", GAMMA_DOMAIN, gamma_points, gamma_slope, function=lax.igamma_grad_a),
    Case("random_gamma_grad", GAMMA_DOMAIN, gamma_points, sample_slope,
         function=lax.random_gamma_grad),
    Case("betainc", "0.01 < a, b < 1e3", beta_points,
         lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True)),
    Case("erfcx", "-26 < x < 1e10", each(lambda rng, n: np.maximum(SIGNED(rng, n)[0], -26)),
         lambda x: mp.exp(x * x) * mp.erfc(x)),
    Case("ndtr", "abs(x) < 37", each(spread(1e-6, 37, True)), mp.ncdf),
    Case("log_ndtr", "-1e10 < x < 0", each(negative(spread(1e-10, 1e10))),
         lambda x: mp.log(mp.ncdf(x))),
    Case("log_ndtr", "0 < x < 37", each(spread(1e-6, 37)), lambda x: mp.log1p(-mp.ncdf(-x))),
    Case("ndtri", "1e-300 < p < 1", each(spread(1e-300, 1)), ndtri),
    Case("owens_t", "abs(h) < 12, abs(a) < 100", each(even(-12, 12), spread(1e-3, 100, True)),
         owens_t),
    Case("wofz", "complex, upper half plane",
         each(lambda rng, n: spread(1e-6, 1e6, True)(rng, n) + 1j * spread(1e-6, 1e6)(rng, n)),
         faddeeva),
    Case("dawsn", "abs(x) < 1e10", SIGNED,
         lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)),
    Case("fresnel S", "abs(x) < 1e10", SIGNED, mp.fresnels,
         function=lambda x: special.fresnel(x)[0]),
    Case("fresnel C", "abs(x) < 1e10", SIGNED, mp.fresnelc,
         function=lambda x: special.fresnel(x)[1]),
    Case("i0e", "abs(x) < 1e10", SIGNED, lambda x: mp.besseli(0, x) * mp.exp(-abs(x))),
    Case("i1e", "abs(x) < 1e10", SIGNED, lambda x: mp.besseli(1, x) * mp.exp(-abs(x))),
    Case("i0", "abs(x) < 713", each(spread(1e-10, 713, True)), lambda x: mp.besseli(0, x)),
    Case("i1", "abs(x) < 713", each(spread(1e-10, 713, True)), lambda x: mp.besseli(1, x)),
    Case("bessel_jn", "order 15, abs(z) < 1e6; scale 1 / sqrt(z) beyond 15",
         each(spread(1e-2, 1e6, True)), lambda x: mp.besselj(15, x),
         lambda x: abs(x) ** -0.5 * (abs(x) > 15), lambda x: special.bessel_jn(x, v=15)[15]),
    Case("exp1", "x < 700", each(spread(1e-30, 700)), mp.e1),
    Case("expi", "0 < x < 700; scale 1", each(spread(1e-30, 700)), mp.ei, one),
    Case("expn", "n <= 30, x < 700", each(whole(0, 30), spread(1e-6, 700)),
         lambda n, x: mp.expint(int(n), x)),
    Case("sici Si", "abs(x) < 1e10", SIGNED, mp.si, function=lambda x: special.sici(x)[0]),
    Case("sici Ci", "0 < x < 1e10; scale 1 / (1 + x)", each(spread(1e-10, 1e10)), mp.ci,
         lambda x: 1 / (1 + x), lambda x: special.sici(x)[1]),
    Case("spence", "1e-30 < x < 1e30", POSITIVE, lambda x: mp.polylog(2, 1 - x).real),
    Case("hyp1f1", "0 < a < b < 50, abs(x) < 1e4",
         lambda rng, n: [*np.sort(spread(1e-2, 50)(rng, 2 * n).reshape(2, n), 0),
                         spread(1e-3, 1e4, True)(rng, n)], mp.hyp1f1),
    Case("hyp1f1", "abs(a), abs(b) < 5, abs(x) < 30; scale 1",
         each(even(-5, 5), even(-5, 5), even(-30, 30)), mp.hyp1f1, one),
    Case("hyp2f1", "0 < a, b, c < 12, 0 < x < 1",
         each(*[even(0, 12)] * 3, lambda rng, n: 1 - spread(1e-6, 1)(rng, n)), mp.hyp2f1),
    Case("hyp2f1", "abs(a), abs(b), abs(c) < 4, -1e3 < x < 1; scale 1",
         each(*[even(-4, 4)] * 3, lambda rng, n: 1 - spread(1e-3, 1e3)(rng, n)), mp.hyp2f1, one),
    Case("logit", "1e-30 < x < 1", each(spread(1e-30, 1)), lambda p: mp.log(p / (1 - p))),
    Case("rel_entr", "1e-20 < p, q < 1e20", each(*[spread(1e-20, 1e20)] * 2),
         lambda p, q: p * mp.log(p / q)),
    Case("boxcox", "1e-3 < x < 1e3, abs(lmbda) < 3",
         each(spread(1e-3, 1e3), spread(1e-12, 3, True)),
         lambda x, rate: mp.expm1(rate * mp.log(x)) / rate),
    *(Case(name, "1e-10 < x < 1e4", each(spread(1e-10, 1e4)), partial(exact, int(name[1])), scale)
      for names, exact, scale in [("j0 j1", mp.besselj, wave), ("y0 y1", mp.bessely, wave),
                                  ("k0 k1", mp.besselk, zero), ("k0e k1e", scaled_k, zero)]
      for name in names.split()),
    *(Case(name, "abs(v) < 100, 1e-5 < x < 1e4", each(spread(1e-3, 100, True), spread(1e-5, 1e4)),
           exact, scale)
      for name, exact, scale in [("jv", mp.besselj, wave), ("yv", mp.bessely, wave),
                                 ("iv", mp.besseli, zero), ("ive", scaled_i, zero),
                                 ("kv", mp.besselk, zero), ("kve", scaled_k, zero)]),
    Case("spherical_jn", "n <= 50, 1e-5 < x < 1e4", each(whole(0, 50), spread(1e-5, 1e4)),
         lambda n, x: mp.sqrt(mp.pi / 2 / x) * mp.besselj(n + 0.5, x), lambda n, x: (x > n) / x),
    *(Case("airy", f"{label}, abs(x) < 30", each(spread(1e-5, 30, True)),
           partial(exact, derivative=i % 2), lambda x: 0.5 * (x < 0),
           lambda x, i=i: special.airy(x)[i])
      for i, (label, exact) in enumerate(zip(["Ai", "Ai'", "Bi", "Bi'"],
                                             [mp.airyai, mp.airyai, mp.airybi, mp.airybi]))),
    *(Case(name, "-1e6 < m < 1", each(lambda rng, n: 1 - spread(1e-7, 1e6)(rng, n)), exact)
      for name, exact in [("ellipk", mp.ellipk), ("ellipe", mp.ellipe)]),
    Case("ellipkm1", "1e-30 < p < 1e6", each(spread(1e-30, 1e6)),
         lambda p: mp.pi / 2 / mp.agm(1, mp.sqrt(p))),
    *(Case("lambertw", f"complex, k = {k}", each(plane(spread(1e-10, 1e10, True))),
           partial(mp.lambertw, k=k), function=partial(special.lambertw, k=k)) for k in (0, -1)),
    Case("stats.t.cdf", "0.1 < df < 100, abs(x) < 1e6",
         each(spread(1e-6, 1e6, True), spread(0.1, 100)),
         lambda x, df: student(df, x), function=stats.t.cdf),
    Case("linalg.logm", "an entry of [[a, b], [c, a + 1]], all in (1, 1e3)",
         each(*[spread(1, 1e3)] * 3), corner_of_logm, one,
         wengert.vmap(lambda a, b, c: linalg.logm(jnp.array([[a, b], [c, a + 1]]))[0, 1])),
    *(Case(name, "0.1 < shapes < 100, 1e-20 < q < 1",
           each(*[spread(0.1, 100)] * count, spread(1e-20, 1)),
           partial(root_of, tail, function), function=function)
      for name, count, tail, function in QUANTILES),
]
# fmt: on


def errors(case, dtype, count):
    """Errors in ulp, with their arguments, wherever the exact result is a normal number."""
    info, arguments = np.finfo(dtype), case.draw(np.random.default_rng(0), count)
    arguments = [
        x.astype(np.result_type(dtype, 1j) if x.dtype.kind == "c" else dtype) for x in arguments
    ]
    with wengert.enable_x64(dtype == np.float64):
        results = np.asarray(wengert.jit(case.function or getattr(special, case.name))(*arguments))
    found = []
    for result, *point in zip(results.tolist(), *[x.tolist() for x in arguments]):
        try:
            exact = case.exact(*map(mp.mpmathify, point))
        except (ValueError, ZeroDivisionError):  # rounding put the argument on a pole
            continue
        size = max(abs(exact), case.scale(*point))
        if float(info.tiny) < size < float(info.max):
            error = abs(exact - result) / float(np.spacing(dtype(size)))
            found.append((float(error) if np.isfinite(result) else np.inf, point))
    return sorted(found, key=lambda pair: pair[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--worst", action="store_true", help="show the worst arguments")
    options = parser.parse_args()
    print(
        f"Median and largest error in {options.samples:,} arguments, in ulp,",
        f"on {host_target().cpu}.\n",
    )
    print("| function | arguments | float32 | float64 |\n| --- | --- | --- | --- |")
    for case in CASES:
        if options.functions and case.name not in options.functions:
            continue
        cells = []
        for dtype in (np.float32, np.float64):
            found = errors(case, dtype, options.samples)
            (median, _), (largest, point) = found[len(found) // 2], found[-1]
            cells.append(
                f"{median:.1f}, {largest:.{int(largest < 100)}f}" + f" at {point}" * options.worst
            )
        print(f"| `{case.name}` | {case.domain} | {cells[0]} | {cells[1]} |", flush=True)


if __name__ == "__main__":
    main()
