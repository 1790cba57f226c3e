"""Rows for the routines that compiled code calls in NumPy, and for random draws."""

from op_tables.row import rows

ROWS = rows(
    """
    np.sort(v), np.sort(A, 0), np.sort(a, None), np.argsort(A, kind="stable"), v.argsort(stable=True)
    A.sort(); A
    v.partition(1); v
    np.partition(v, k), np.argpartition(A, 1), v.argpartition(0)
    np.lexsort((v, w)), np.sort_complex(v)
    np.searchsorted(np.sort(v), B), np.sort(v).searchsorted(t, side="right")
    np.searchsorted(np.sort(v), t), np.searchsorted(np.sort(v), y, "right"), np.searchsorted(np.sort(v), v[0])
    np.unique(a), np.unique(v, return_index=True, return_inverse=True, return_counts=True)
    np.unique(A, axis=0)
    np.unique_$(v)
    np.isin(a, w), np.intersect1d(v, w), np.union1d(v, w), np.setdiff1d(v, w), np.setxor1d(v, w)
    np.convolve(np.ones(5000), [1, 2, 3, 4, 5] * 4, "same"), np.convolve(v, np.ones(5000), "same")
    np.median(a), np.median(A, axis=1), np.nanmedian(A, 0)
    np.median(v[p])
    """,
    each="all counts inverse values",
)
ROWS += rows(
    """
    np.percentile(a, 30), np.percentile(A, [10, 90], axis=1), np.quantile(v, 0.5, method="lower")
    np.nanpercentile(A, 50, 0), np.nanquantile(v.astype(float), [0.1, 0.2])
    np.quantile(v, y)
    np.histogram(a), np.histogram(v, n + 1, (0, 3), weights=w), np.histogram_bin_edges(v, 4)
    np.histogram(v, bins=np.arange(5), density=True)
    np.histogram(a, 7), np.histogram(v, 5, (x, y))
    np.histogram(v, range=(-1, 2), weights=w)
    np.digitize(a, [0, 1, 2.5])
    np.interp(a, np.arange(n), w), np.interp(x, [0, 1], [2, 3], left=y)
    np.unwrap(A)
    """,
    "iuf",
)
ROWS += rows(
    """
    np.histogram2d(v, w, 3), np.histogramdd(np.stack((v, w), 1), 2)
    np.polyfit(np.arange(n) + 1, v, 1)
    np.polyder(v), np.polyint(v), np.polyadd(u, w), np.polysub(u, w)
    np.i0(a)
    np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n), np.kaiser(n, 2.0)
    """,
    "if",
    edges=False,
)
ROWS += rows(
    """
    np.convolve(v, u), np.convolve(v, w, "same"), np.correlate(v, u), np.convolve(v, [1, 2, 1], "valid")
    np.cov(v), np.cov(v, w), np.corrcoef(v, w)
    np.cov(A), np.corrcoef(A, rowvar=False)
    np.cov(np.stack((u, u * 2), 1), rowvar=False), np.corrcoef([v, w])
    """,
    "if",
    regrouped=True,
    edges=False,
)
ROWS += rows("np.packbits(m), np.unpackbits(np.packbits(M, 1), 1)", "b")
ROWS += rows(
    "np.fft.$(A)", "ifc", each="fft ifft fft2 ifft2 fftn ifftn hfft irfft irfft2 irfftn", edges=False
)
ROWS += rows("np.fft.$(A)", "if", each="rfft rfft2 rfftn ihfft", edges=False)
ROWS += rows(
    'np.fft.fft(v, 64), np.fft.ifft(A, n + 1, 0, "ortho")\nnp.fft.fft(v, out=v + 0j)', "fc", edges=False
)
ROWS += rows(
    """
    np.linalg.$(S)
    np.linalg.solve(S, w), np.linalg.solve(S, B.T)
    np.linalg.inv(S * 0)
    np.linalg.svd(A, full_matrices=False), np.linalg.svd(A, compute_uv=False), np.linalg.qr(A, "r")
    np.linalg.lstsq(A.T, w)
    np.linalg.eig(S - S.T[::-1]), np.linalg.eigvals(S[::-1])
    np.linalg.matrix_power(S, 3), np.linalg.matrix_power(S, -1)
    np.linalg.tensorinv(S, 1), np.linalg.tensorsolve(S, w)
    np.linalg.diagonal(S), np.linalg.matrix_transpose(A)
    """,
    "ifc",
    each="cholesky cond det eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet svd svdvals",
    edges=False,
)

_SHARED = """beta(2,3 binomial(9,0.3 chisquare(2 dirichlet([1,2] exponential(2.0 f(2,3 gamma(2.0,1.5 geometric(0.3
    gumbel(0,1 hypergeometric(5,4,3 laplace(0,1 logistic(0,1 lognormal(0,1 logseries(0.5 multinomial(5,[0.2,0.8]
    multivariate_normal([0,1],[[2,1],[1,2]] negative_binomial(3,0.5 noncentral_chisquare(2,1 noncentral_f(2,3,1
    normal(1,2 pareto(2 poisson(3.5 power(2 rayleigh(2 standard_gamma(2 standard_t(3 triangular(0,1,3
    uniform(-1,2 vonmises(0,1 wald(1,2 weibull(2 zipf(2 choice(7"""
_BARE = "random standard_normal standard_exponential standard_cauchy"
for _owner in ("rng", "np.random"):
    ROWS += rows(f"{_owner}.$), {_owner}.$, size=(2, n))", each=_SHARED)
    ROWS += rows(f"{_owner}.$(), {_owner}.$(n)", each=_BARE)
    ROWS += rows(
        """
        $.normal(x, y), $.uniform(x, y)
        $.normal(x, y, 3), $.uniform(x, y, (2, 2)), $.exponential(x, 0), $.random(100), $.uniform(x, y, 100)
        $.exponential(x), $.normal(s, t)
        $.normal(A, abs(w)), $.poisson(abs(v))
        """,
        "if",
        each=_owner,
    )
    ROWS += rows(
        """
        $.choice(v), $.choice(v, 3), $.choice(n, (2, 2), p=np.ones(n) / n), $.choice(n, 2, replace=False)
        $.permutation(n), $.permutation(A)
        $.shuffle(A); A
        $.binomial(n, x), $.zipf(1 + x), $.logseries(x), $.triangular(-x, x, 2 * x), $.gamma(x, size=n)
        $.multivariate_normal(v, S, 2), $.dirichlet(v), $.multinomial(n, v / v.sum())
        """,
        "f",
        each=_owner,
        edges=False,
    )
ROWS += rows(
    """
    rng.integers(x), rng.integers(x, y)
    rng.integers(0, 9, n), rng.integers(k, 9, (2, n), np.int8, endpoint=True), rng.integers(1, v + 2)
    np.random.randint(x, y)
    np.random.randint(5, size=n), np.random.randint(0, n + 1, (2, 2), dtype=np.uint8)
    np.random.rand(), np.random.rand(2, n), np.random.randn(), np.random.randn(n)
    np.random.random_sample(), np.random.ranf(n), np.random.sample(n)
    rng.random(n, np.float32), rng.standard_normal(dtype=np.float32)
    q = np.empty(n); rng.random(out=q); rng.standard_normal(out=q[1:]); q
    rng.permuted(A, axis=1), rng.choice(A, 2, axis=1), rng.permutation(A, axis=1)
    rng.shuffle(A, axis=1); A
    rng.multivariate_hypergeometric([3, 4], 2)
    q = np.random.default_rng(n); q.random(), q.normal(size=3), q.integers(9)
    q = np.random.RandomState(n); q.rand(), q.randn(2), q.uniform(1, 2), q.randint(9)
    rng.choice([1.5, 2, 4]), np.random.choice([1, 2], n, p=[0.3, 0.7]), rng.normal([0, 1], size=(n, 2))
    np.random.seed(n); np.random.rand(2)
    """,
    "i",
)
