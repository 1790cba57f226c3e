"""Rows for ufuncs, operators, Python numbers, reductions and products."""

import numpy as np

from op_tables.row import rows

_UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None}
del _UFUNCS["isnat"]  # for dates only
_ROUNDED = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt cos cosh exp exp2 expm1 float_power hypot
    log log10 log1p log2 logaddexp logaddexp2 power sin sinh tan tanh fmax fmin maximum minimum""".split()
_PRODUCTS = ("multiply", "square", "absolute")
_OPERATORS = "+ - * / // % & | ^ << >> < <= > >= == !="

ROWS = [
    row
    for name, ufunc in sorted(_UFUNCS.items())
    for row in rows(
        f"np.{name}(a)\nnp.{name}(s)" if ufunc.nin == 1 else f"np.{name}(a, b)\nnp.{name}(s, t)",
        close="fc" if name in _ROUNDED else "c" if name in _PRODUCTS else "",
    )
]
ROWS += rows("a $ y\nx $ a\ns $ t\ns $ y\nx $ t\nx $ y", each=_OPERATORS, close="c")
ROWS += rows("o $= b; o", each="+ - * / // % & <<", close="c")
ROWS += rows("o **= 3; o\no **= 0.5; o", close="fc")
ROWS += rows("x // -3, x % -3", "bif")
ROWS += rows("$a\n$s\n$x", each="- + ~")
ROWS += rows("a $ 3\ns $ 4\nx $ 4\na $ 300", "biuf", each="// % >> << <")
ROWS += rows(
    """
    a ** b
    s ** t
    a ** $
    s ** $
    x ** $
    2 ** a
    x ** k
    abs(a), abs(s)
    abs(x)
    np.add(x, y)
    np.sqrt(x)
    np.power(a, 2)
    special.erf(a), special.expit(a), special.gammaln(s)
    """,
    each="2 3 -1 0.5 2.0 0",
    close="fc",
)
ROWS += rows("special.$(a)", "f", each="erfc ndtr gamma logit j0 psi airy", close="fc")
ROWS += rows(
    "special.xlogy(a, b, out=o)\nspecial.jv(k, a)\nspecial.beta.outer(u, v)", "f", close="fc", edges=False
)
ROWS += rows(
    """
    np.add(a, b, o)
    np.subtract(a, b, out=(o,))
    np.divide(a, b, out=o, where=m)
    np.divide(a, b, out=np.zeros_like(a), where=b != 0)
    np.sqrt(a, out=o, where=m)
    np.floor_divide(a, b, out=o, where=m)
    np.add(a, y, out=o, where=m)
    np.add(s, t, out=o)
    np.negative(o, o)
    np.add(A, w, dtype=np.complex128)
    np.multiply(a, 2, dtype=np.complex64)
    np.add(A, u[:, None], order="K")
    np.less(a, b, out=m)
    np.divmod(a, b, out=(o, None))
    np.subtract.outer(u, w)
    np.add.outer(A, w)
    np.where(m, a, b)
    np.where(a, x, b)
    np.where(M, w, 0)
    np.where(m, 1.5, y)
    a.conj(), s.conjugate()
    np.real(a), np.imag(a), a.real, a.imag, s.real, s.imag, x.real, x.imag
    np.iscomplexobj(a), np.isrealobj(a), np.isscalar(a), np.isscalar(s)
    np.isreal(a), np.iscomplex(a)
    np.isclose(a, b), np.isclose(s, t)
    np.isclose(a, y, atol=1, equal_nan=True)
    np.allclose(a, b), np.allclose(a, a)
    np.array_equal(a, b), np.array_equal(a, a), np.array_equal(A, v)
    np.array_equal(a, a, equal_nan=True)
    np.nan_to_num(a)
    np.nan_to_num(a, nan=1, posinf=2, neginf=-2)
    np.select([m, a != b], [a, b])
    np.select([a > 0, a < 0], [1, y], default=s)
    np.piecewise(v, [p, ~p & (v != 0)], [lambda q: q + q, 1, lambda q: q[::-1]])
    np.nan_to_num(o, copy=False)
    np.array_equiv(A, v), np.allclose(A, v, atol=np.ones(n))
    np.add(a, b, out=o, dtype=o.dtype), np.add(a, b, casting="no")
    np.putmask(o, m, s); o
    np.putmask(o, m, a); o
    np.copyto(o, a, where=m); o
    np.copyto(o, x); o
    """,
    close="c",
)
ROWS += rows("np.log(a, out=o, where=a > 0)\nnp.angle(a)\nnp.angle(s, deg=True)\nnp.sinc(a)", close="fc")
ROWS += rows(
    """
    np.clip(a, 1, 3)
    np.clip(a, b, 4)
    a.clip(x, y)
    np.clip(s, -1, 300)
    np.clip(a, None, t), a.clip(min=1)
    np.clip(a, 0, 2, out=o)
    """,
    "iuf",
    close="f",
)
ROWS += rows(
    """
    np.round(a, 2), np.around(a), a.round(-1)
    np.round(s, 1)
    np.fix(a)
    np.isposinf(a), np.isneginf(a)
    np.add(a, b, out=o, casting="unsafe")
    """,
    "iuf",
)
ROWS += rows("np.polyval([1, -2, 0.5], a)\nnp.polyval(u, w)\nnp.polyval(v, s)", "iufc", close="c")

# Conversions
ROWS += rows(
    "a.astype($)\ns.astype($)", each="bool np.int8 np.int32 int np.float32 float complex np.complex64"
)
ROWS += rows("a.astype($)", "biu", each="np.uint8 np.uint32 np.uint64")
ROWS += rows("abs(a).astype($)", "f", each="np.uint8 np.uint32 np.uint64", edges=False)
ROWS += rows(
    "np.$(x)", each="bool_ int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 complex64"
)
ROWS += rows("np.$(s)", each="bool_ int8 int64 float32 float64 complex128")
ROWS += rows("np.uint8(a)\nnp.float32(a)", "biu")
ROWS += rows("$(s)\n$(x)", each="bool int float complex")
ROWS += rows("s.item(), v[:1].item()\nA.item(1), A.item(0, 1)\nu.tolist(), s.tolist()")

# Python numbers
_MATH = """acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 fabs gamma lgamma log log10 log1p log2
    sin sinh sqrt tan tanh floor ceil trunc isnan isinf isfinite radians degrees"""
ROWS += rows("math.$(x)", "bif", each=_MATH, close="f")
ROWS += rows("math.$(x, y)", "bif", each="atan2 copysign fmod hypot pow log", close="f")
ROWS += rows("math.sqrt(s), math.floor(t)\nround(x)\nround(s)\ndivmod(x, y)\nmin(x, y), max(x, y)", "bif")
ROWS += rows("abs(x) ** y", "f", close="f")
ROWS += rows("not x\ncomplex(x, y)\nmath.gcd(x, y)\nx ** (y % 70)", "bi")
ROWS += rows(
    "cmath.$(x)", "ifc", each="exp sqrt log sin cos tanh phase polar isnan isinf isfinite", close="fc"
)
ROWS += rows("cmath.$(x)", "c", each="acos acosh asin asinh atan atanh cosh log10 sinh tan")
ROWS += rows("cmath.rect(x, y)", "f", close="c")

# Reductions
ROWS += rows(
    """
    np.$(a)
    A.$(0)
    A.$(axis=-1, keepdims=True)
    np.$(T, axis=(0, 2))
    """,
    each="sum prod mean var std",
    regrouped=True,
)
ROWS += rows("A.sum(0)[1:]\nnp.mean(T, 0)", "f", edges=False)
ROWS += rows(
    """
    np.$(a)
    A.$(0)
    np.$(T, axis=-1, keepdims=True)
    """,
    each="max min any all argmax argmin",
    close="f",
)
ROWS += rows(
    """
    np.sum(A, 1, out=u)
    A.sum(0, np.complex128)
    np.sum(a, where=m)
    np.sum(A, 1, initial=2)
    np.sum([s, t]), np.prod(A.shape), np.sum(s), s.sum()
    np.mean(A, 1, where=M)
    np.mean([v, w], axis=0)
    np.mean(A, 1, np.complex64), np.var(A, 0, complex), np.sum(A, ()), np.mean(s), np.std([x, y])
    np.std(A, 1, out=u)
    np.nanmean(A, 1, complex), np.nansum(A, 1, where=M), np.average(v, returned=True)
    A.var(1, ddof=1), np.std(v, ddof=1)
    np.average(A), np.average(A, 0)
    np.average(A, axis=1, weights=w)
    np.average(v, weights=w)
    np.trace(A), S.trace(1), np.linalg.trace(S)
    np.trapezoid(A), np.trapezoid(A, dx=0.5, axis=0)
    np.trapezoid(v, w)
    np.$(a)
    np.$(A, axis=1)
    np.$(A, 0, keepdims=True)
    np.linalg.norm(a)
    np.linalg.norm(A, axis=1), np.linalg.norm(A, "fro"), np.linalg.norm(v, 2)
    np.linalg.norm(v, 1), np.linalg.norm(A, np.inf, 0, True)
    np.linalg.norm(A, 1), np.linalg.norm(v, 3)
    np.linalg.vector_norm(A, axis=1), np.linalg.matrix_norm(A)
    """,
    each="nansum nanprod nanmean nanvar nanstd",
    regrouped=True,
)
ROWS += rows(
    """
    np.amax(A, 1, initial=1), np.amin(a, initial=2)
    A.max(1, where=M, initial=0)
    np.any(A, 1, where=M), np.all(a, where=m)
    np.max(A, 1, u)
    np.ptp(a), np.ptp(A, 1)
    np.count_nonzero(a), np.count_nonzero(A, axis=0)
    np.$(a)
    np.$(A, axis=1)
    """,
    each="nanmax nanmin nanargmax nanargmin",
    close="f",
)
ROWS += rows(
    """
    np.$(a)
    A.$(0), np.$(T, axis=-1)
    np.nan$(A, 1)
    np.cumsum(A, 1, np.complex128), np.cumsum(A, 0, out=B)
    np.cumulative_sum(v), np.cumulative_prod(A, axis=1, include_initial=True)
    np.diff(v), np.diff(A, 2), np.diff(T, axis=0)
    np.diff(v, prepend=0), np.diff(A, append=B)
    np.ediff1d(A)
    np.gradient(v), np.gradient(A, 0.5)
    np.gradient(A, 2.0, axis=1, edge_order=2)
    np.gradient(A, 0.5, 2, edge_order=1), np.gradient(v, np.arange(n) ** 2)
    np.bincount(i), np.bincount(i, minlength=n + 2)
    """,
    each="cumsum cumprod",
    close="c",
)
ROWS += rows("np.bincount(i, v)", "biuf")
_METHOD_UFUNCS = "add multiply maximum fmin logical_and logical_xor bitwise_or bitwise_xor subtract"
ROWS += rows("np.$.reduce(A, 1)\nnp.$.reduce(v)", each=_METHOD_UFUNCS, regrouped=True)
ROWS += rows("np.$.accumulate(A, 1)", each=_METHOD_UFUNCS, close="fc")
ROWS += rows("np.$.at(v, i, w); v", each=_METHOD_UFUNCS.replace("maximum", ""), close="fc")
ROWS += rows(
    "np.maximum.at(v, i, w); v", regrouped=True
)  # NumPy warns of a NaN here, but not in `maximum` itself
ROWS += rows(
    """
    np.add.at(v, i, 1); v
    np.add.at(S, (i, i[::-1]), s); S
    np.subtract.at(A, (slice(None), i), A[:, ::-1]); A
    np.negative.at(v, i); v
    np.add.at(v, 0, x); v
    np.add.reduceat(v, [0, 2, 3])
    """
)

# Products
ROWS += rows(
    """
    A @ w, u @ B, v @ w
    A @ B.T
    S @ S
    np.matmul(T, B.T), np.linalg.matmul(T, w)
    np.matmul(A, w, out=u)
    A @= S; A
    np.dot(A, w), A.dot(B.T), np.dot(v, w)
    np.dot(s, A), np.dot(S, T.mT)
    np.vdot(A, B), np.inner(v, w), np.inner(A, B)
    np.vecdot(A, B), np.linalg.vecdot(v, w)
    np.matvec(A, w), np.vecmat(u, B)
    np.outer(u, w), np.linalg.outer(v, u)
    np.tensordot(T, B), np.tensordot(A, B, (1, 1)), np.linalg.tensordot(u, B, axes=1)
    np.einsum("ij,kj->ik", A, B)
    np.einsum("ij,ij->i", A, B), np.einsum("...j,j", T, w)
    np.einsum("ii", S), np.einsum("ii->i", S), np.einsum("ijk->kji", T)
    np.einsum("i,ij,j->", u, A, w, optimize=True)
    np.cross(A[:, :3], w[:3]), np.linalg.cross(v[:3], w[:3])
    np.kron(A, B[:, :2]), np.kron(u, w)
    np.linalg.multi_dot([A, S, w])
    """,
    regrouped=True,
    edges=False,
)
