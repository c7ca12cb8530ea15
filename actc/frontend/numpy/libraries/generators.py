"""What a traced function has in place of a NumPy generator, or of `np.random` itself. It draws in the kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.symbolic import Shape, product
from actc.dialects.types import F32, F64, I32, U64
from actc.frontend.numpy.checks import require
from actc.frontend.numpy.libraries import rejection
from actc.frontend.numpy.table import numpy, plain_type
from actc.frontend.numpy.ufuncs import apply_ufunc
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.operands import (
    as_array,
    as_dtype,
    as_shape,
    broadcast_shapes,
    broadcasts_to,
    lift,
    show,
)
from actc.frontend.tracing.streams import Stream
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Traced
from actc.primitives.arithmetic import select
from actc.primitives.scrambling import threefry
from actc.primitives.term import apply, constant

_ADVICE = "Draw them outside the kernel and pass them as an argument."
_CHECKS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "any": (lambda x: True, ""),
    "scale": (lambda x: ~(x < 0), "must not be negative"),
    "positive": (lambda x: ~(x <= 0), "must be positive"),
    "chance": (lambda x: (x >= 0) & (x <= 1), "must be from 0 to 1"),
    # Beyond this the logarithms of the factorials have too few digits left for the test of rejection.
    "mean": (lambda x: (x >= 0) & (x <= 1e11), "must be from 0 to 1e11"),
}


def _parameter(value: Any, check: str, name: str) -> Any:
    x, (holds, words) = lift(as_array(value).astype(float)[()]), _CHECKS[check]
    require(holds(x), f"{name} {words}")
    return Traced(x.term, x.dtype)  # Not a constant, or Python would compute with it, and raise for 1 / 0.


def _shape_for(size: Any, *parameters: Any) -> Shape:
    own = broadcast_shapes(*(lift(x).dims for x in parameters))
    if size is not None and not broadcasts_to(own, as_shape(size)):
        raise ValueError(located(f"shape mismatch: the parameters' shape {show(own)} does not fit the size"))
    return own if size is None else as_shape(size)


def _result(x: Any, size: Any) -> Any:
    """Without a size, one draw is a Python number."""
    x = lift(x)
    return (
        Traced(x.term, x.dtype, weak=True)
        if size is None and not x.dims
        else Traced(x.term, x.dtype).as_array()
    )


def _float_type(dtype: Any) -> np.dtype:
    if (found := as_dtype(plain_type(dtype))) not in (np.float32, np.float64):
        raise TypeError(located(f"Unsupported dtype {found} for random floats"))
    return found


class Draws:
    """The methods that `Generator` and `RandomState` share, under NumPy's own names."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"a generator has no attribute {name!r}")
        raise refuse(f"A generator's .{name} cannot be compiled.", _ADVICE)

    def _uniform(self, shape: Shape, dtype: Any = dtypes.FLOAT64) -> Any:
        """The midpoints of 2^52 equal parts of the way from 0 to 1, or of 2^23."""
        bits = self._stream.bits(shape)
        if dtype == np.float32:
            return Traced(((bits >> 41).cast(I32).cast(F32) + 0.5) * 2.0**-23, dtype)
        return Traced((bits >> 12 | 1023 << 52).bitcast(F64) - (1 - 2.0**-53), dtypes.FLOAT64)

    def _drawn(self, formula: Callable[..., Any], size: Any, **parameters: tuple[Any, str]) -> Any:
        """`formula` takes a source of uniform numbers, and the parameters, each given here with its check."""
        given = [_parameter(value, check, name) for name, (value, check) in parameters.items()]
        return _result(formula(partial(self._uniform, _shape_for(size, *given)), *given), size)

    def _standard(self, formula: Callable[[Any], Any], size: Any, dtype: Any, out: Any) -> Any:
        size = size if out is None else out.shape
        found = _result(formula(self._uniform(_shape_for(size), _float_type(dtype))), size)
        return found if out is None else numpy.positive(found, out=out, casting="no")

    def _below(self, counts: Any, shape: Shape) -> Any:
        """Unsigned integers below the counts, of which 0 stands for 2^64. The bias is at most counts / 2^64."""
        bits, spans = self._stream.bits(shape), numpy.broadcast_to(counts, [*map(Traced.of_size, shape)]).term
        if (
            spans.constant is not None and 0 < spans.constant < 1 << 32
        ):  # The top of the product needs no division.
            return Traced(
                (bits >> 32) * spans + ((bits & 0xFFFFFFFF) * spans >> 32) >> 32, np.dtype(np.uint64)
            )
        return Traced(select(spans.equals(0), bits, apply("remainder", bits, spans)), np.dtype(np.uint64))

    def _integers(self, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool) -> Any:
        low, high = (lift(x) if isinstance(x, list | tuple) else x for x in (low, high))
        low, high = (0, low) if high is None else (low, high)
        wanted, (first, last) = as_dtype(plain_type(dtype)), (low, high if endpoint else high - 1)
        if wanted.kind not in "iub":
            raise TypeError(located(f"Unsupported dtype {wanted} for integers"))
        least, most = map(int, dtypes.stored(wanted).limits)
        if 0 not in _shape_for(size):
            require(lift(low <= high if endpoint else low < high), "low >= high")
            require(lift(first >= least) & lift(last <= most), f"low or high is out of bounds for {wanted}")
        first, last = (as_array(x).astype(np.uint64) for x in (first, last))
        with np.errstate(over="ignore"):  # A negative bound wraps, and so does the sum.
            found = (first + self._below(last - first + 1, _shape_for(size, first, last))).astype(wanted)
        return _result(found, size) if wanted == np.int64 else found

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self._standard(lambda u: u, size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self._standard(_normal, size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        return self._standard(lambda u: -numpy.log(u), size, dtype, out)

    def standard_cauchy(self, size: Any = None) -> Any:
        return self._drawn(lambda u: numpy.tan(math.pi * (u() - 0.5)), size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._drawn(lambda u, a, b: a + (b - a) * u(), size, low=(low, "any"), high=(high, "any"))

    def _placed(self, standard: Callable[[Any], Any], loc: Any, scale: Any, size: Any) -> Any:
        return self._drawn(
            lambda u, a, b: a + b * standard(u()), size, loc=(loc, "any"), scale=(scale, "scale")
        )

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._placed(_normal, loc, scale, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return numpy.exp(self.normal(mean, sigma, size))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._placed(
            lambda u: numpy.copysign(numpy.log(1 - abs(2 * u - 1)), u - 0.5), loc, scale, size
        )

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._placed(partial(apply_ufunc, "logit"), loc, scale, size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._placed(lambda u: -numpy.log(-numpy.log(u)), loc, scale, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._placed(lambda u: -numpy.log(u), 0.0, scale, size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._placed(lambda u: numpy.sqrt(-2 * numpy.log(u)), 0.0, scale, size)

    def weibull(self, a: Any, size: Any = None) -> Any:
        return self._drawn(lambda u, a: (-numpy.log(u())) ** (1 / a) * (a != 0), size, a=(a, "scale"))

    def pareto(self, a: Any, size: Any = None) -> Any:
        return self._drawn(lambda u, a: numpy.expm1(-numpy.log(u()) / a), size, a=(a, "positive"))

    def power(self, a: Any, size: Any = None) -> Any:
        return self._drawn(lambda u, a: u() ** (1 / a), size, a=(a, "positive"))

    def geometric(self, p: Any, size: Any = None) -> Any:
        require(lift(p) > 0, "p must be positive")

        def trials(uniform: Callable[[], Any], p: Any) -> Any:
            count = numpy.ceil(numpy.log(uniform()) / numpy.log1p(-p))
            return numpy.clip(count, 1, 2.0**63 - 1024).astype(int)

        return self._drawn(trials, size, p=(p, "chance"))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        scaled = lambda u, a, b: rejection.gamma(u, a) * b  # noqa: E731
        return self._drawn(scaled, size, shape=(shape, "scale"), scale=(scale, "scale"))

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = np.float64) -> Any:
        return _result(self.gamma(shape, 1.0, size).astype(_float_type(dtype)), size)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self._drawn(lambda u, df: 2 * rejection.gamma(u, df / 2), size, df=(df, "positive"))

    def standard_t(self, df: Any, size: Any = None) -> Any:
        ratio = lambda u, df: _normal(u()) * numpy.sqrt(df / 2 / rejection.gamma(u, df / 2))  # noqa: E731
        return self._drawn(ratio, size, df=(df, "positive"))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        share = lambda u, a, b: apply_ufunc("expit", _log_gamma(u, a) - _log_gamma(u, b))  # noqa: E731
        return self._drawn(share, size, a=(a, "positive"), b=(b, "positive"))

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        shape = (*map(Traced.of_size, _shape_for(size)), *as_array(alpha).shape)
        logarithms = self._drawn(_log_gamma, shape, alpha=(alpha, "scale"))
        parts = numpy.exp(logarithms - logarithms.max(-1, keepdims=True))
        return parts / parts.sum(-1, keepdims=True)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._drawn(rejection.poisson, size, lam=(lam, "mean"))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        if type(n) is int and n == 1:
            return self._drawn(lambda u, p: (u() < p).astype(int), size, p=(p, "chance"))
        return self._drawn(rejection.binomial, size, n=(as_array(n).astype(int), "mean"), p=(p, "chance"))

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        """Every method takes a Cholesky factor. All but that one allow a singular covariance.

        One that is not semidefinite is an error, whatever `check_valid` says."""
        mean, cov = as_array(mean).astype(float), as_array(cov).astype(float)
        if mean.ndim != 1 or cov.shape != 2 * mean.shape:
            raise ValueError(located("mean must be a vector, and cov a square matrix of its length"))
        normals = self.standard_normal((*map(Traced.of_size, _shape_for(size)), *mean.shape))
        if method != "cholesky":
            cov = cov + numpy.diag(2.0**-46 * len(cov) * numpy.diag(cov) + 1e-300)
        return mean + normals @ numpy.linalg.cholesky(cov).T

    def _order(self, shape: Shape, axis: int = -1) -> Any:
        return numpy.argsort(Traced(self._stream.bits(shape), np.dtype(np.uint64)), axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        items = lift(x)
        return (
            numpy.take(items, self._order((items.dims[axis],)), axis)
            if items.dims
            else self._order(as_shape(x))
        )

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if type(x) is not Traced:
            raise refuse(f"A {type(x).__name__} cannot be shuffled in a kernel.", "Shuffle np.array() of it.")
        x[...] = self.permutation(x, axis)

    def _positions(self, count: Any, shape: Shape, replace: bool, chances: Any) -> Any:
        if replace and chances is None:
            return self._below(as_array(count).astype(np.uint64), shape).astype(int)
        if replace:
            totals = numpy.cumsum(chances)
            return numpy.searchsorted(totals[:-1], self._uniform(shape) * totals[-1], "right")
        sizes = [*map(Traced.of_size, shape)]
        available = count if chances is None else numpy.count_nonzero(chances)
        require(
            math.prod(sizes) <= available, "Cannot take a larger sample than the population without `replace`"
        )
        waits = -numpy.log(self._uniform(as_shape(count)))  # The chosen are those that come first in a race.
        return numpy.argsort(waits if chances is None else waits / chances)[: math.prod(sizes)].reshape(sizes)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        items, shape = lift(a), _shape_for(size)
        count, is_empty = items.shape[axis] if items.dims else a, Traced.of_size(product(shape)) == 0
        require(lift(count > 0) | is_empty, "a cannot be empty unless no samples are taken")
        chosen = self._positions(count, shape, replace, None if p is None else _chances(p, count))
        return numpy.take(items, chosen, axis) if items.dims else _result(chosen, size)


def _chances(p: Any, count: Any) -> Any:
    given, chances = as_array(p), _parameter(p, "scale", "p")
    require(chances.ndim == 1 and chances.shape[0] == count, "a and p must have the same size")
    allowed = math.sqrt(
        np.finfo(dtypes.for_numpy(given.dtype) if dtypes.is_float(given.dtype) else float).eps
    )
    require(abs(chances.sum() - 1) <= allowed, "probabilities do not sum to 1")
    return chances


def _normal(uniform: Any) -> Any:
    return apply_ufunc("ndtri", uniform)


def _log_gamma(uniform: rejection.Uniform, shape: Any) -> Any:
    """The logarithm of a draw, which a small shape would otherwise round to zero."""
    return numpy.log(rejection.gamma(uniform, shape + 1)) + numpy.log(uniform()) / shape


class TracedGenerator(Draws):
    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.random.Generator

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        return self._integers(low, high, size, dtype, endpoint)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        require(~(as_array(high) < as_array(low)), "high - low < 0")
        return super().uniform(low, high, size)

    def permuted(self, x: Any, *, axis: Any = None, out: Any = None) -> Any:
        if out is not None:
            out[...] = self.permuted(x, axis=axis)
            return out
        items = as_array(x)
        if axis is None:
            return self.permutation(items.ravel()).reshape(items.shape)
        return numpy.take_along_axis(items, self._order(items.dims, axis), axis)


class TracedRandomState(Draws):
    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.random.RandomState

    random_sample = Draws.random

    def rand(self, *shape: Any) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self._integers(low, high, size, dtype, endpoint=False)


def stand_in_for(generator: Any, source: Any) -> Draws:
    """`source` is what each call takes its seed from: the generator, or its place among the arguments."""
    kind = TracedRandomState if isinstance(generator, np.random.RandomState) else TracedGenerator
    return kind(Stream(partial(current().seed_from, source)))


def default_rng(seed: Any = None) -> Draws:
    """A generator that the function makes. With a seed, which may be traced, every call draws the same."""
    if isinstance(seed, Draws):
        return seed
    if seed is None:
        _, system = current().substitutes.setdefault(id(default_rng), (default_rng, stand_in_for(None, None)))
        key = system._stream.bits(())
    else:
        key = constant(current().builder, 0, U64)
        for leaf in trees.flatten(seed)[0]:
            for word in as_array(leaf).ravel():
                if lift(word).dtype.kind not in "iu":
                    raise TypeError(located("a seed must be an integer, or a sequence of them"))
                key = threefry(key, lift(word).term.cast(U64))
    return TracedGenerator(Stream(lambda: key, is_made_here=True))
