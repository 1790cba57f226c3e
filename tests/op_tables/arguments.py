"""Rows for the less usual arguments of common functions: lists, scalars, keywords and odd values."""

from op_tables.row import rows

ROWS = rows(
    """
    np.array(a, order="A"), np.asarray(a, order="A"), a.astype(complex, order="A"), np.zeros_like(a, order="A")
    np.array(a, complex, copy=None), np.array(a, subok=True), a.astype(complex, casting="safe")
    np.full(3, x, v.dtype), np.full_like(v, y)
    np.full((), s), np.zeros(np.int32(3)), np.ones(np.array([2, 3])), np.zeros(0)
    np.ravel(s), np.ravel([v, v]), s.ravel(), s.flatten(), s.T, np.transpose(v), np.reshape([s, s], (2, 1))
    np.flip(s), np.flip([s, t]), np.roll([s, t, s], 1), np.roll(A, (1, 2)), np.roll(A, (1, 2), 1)
    np.rot90(T, 1, (1, 2))
    np.tril(v), np.diag([s, t]), np.tile([s, t], 2), np.tile(s, (2, 0)), np.repeat([s, t], 2)
    np.repeat(u, [1, 0, 2]), np.repeat(A, [2], 0), np.tile(v, np.array(2))
    np.hstack(A), np.vstack(T), np.stack(A, 1)
    np.append(v, []), np.concatenate([[], v]), np.append([], s), np.vstack((s, t))
    np.r_[v, x], np.r_[s, t], np.r_[A, B], np.c_[u, u], np.r_[[1, 2], v]
    np.pad(A, [(1, 0)]), np.pad(A, (1,), "edge"), np.pad(T, ((0, 0), (1, 1), (0, 2))), np.pad([s, t], 1)
    np.pad(v, 1, constant_values=x)
    np.pad(A, 1, mode="constant", constant_values=0), np.pad(v, 50, "reflect"), np.pad(v, 3, "symmetric")
    np.take(A, [0, 1], axis=0), np.take([s, t], i % 2), np.take(A, 1, axis=1), np.take(v, [])
    np.take_along_axis(A, J[:1], 1), np.take_along_axis(v, i, 0), np.take_along_axis(A, i, None)
    np.where(s, t, x), np.where([True, False], s, [1, 2]), np.where(p, None is None, v)
    np.where(m, a, 1000)
    np.fill_diagonal(A, 0); A
    np.fill_diagonal(A, [1, 0]); A
    np.split(A, 1), np.split(v, []), np.split(v, (5, 2)), np.array_split(u, 5)
    np.split(v, i[:2].copy()[np.array([0, 1])])
    np.squeeze(s), np.transpose(s), s.reshape(())
    np.meshgrid([1, 2], v), np.meshgrid(v), np.meshgrid(s, u)
    np.moveaxis(T, (0, 1), (-1, 0)), np.expand_dims(s, 0), np.broadcast_to(x, 3)
    np.add([1, 2], s), np.add(v, range(n)), np.negative([1.5, x]), np.add(True, a), a + 2**40
    a + 2**63
    np.add(a, 1, where=True), np.add(a, b, order="C"), np.equal(a, b, dtype=bool)
    np.add(A, w, out=A, where=p), np.multiply(B, 0, B)
    np.add(v[1:], v[:-1], out=v[1:]); v
    np.cumsum(v[::-1], out=v); v
    np.add(a, b, dtype=np.float32, casting="unsafe")
    np.floor_divide(a, 2, dtype=np.int16, casting="unsafe")
    np.cumsum(s), np.cumsum(s, 0), np.cumsum([s, t]), np.cumsum(A), np.diff([s, t]), np.diff(v, 0)
    np.argmax([s, t]), A.argmax(keepdims=True), s.argmin(), np.any(s), np.all([]), np.count_nonzero(s)
    np.max([s, t]), np.min((x, y)), np.max(s, 0), np.max(A, (1, 0)), np.any(a, ())
    A.max(axis=k)
    np.sum(M), np.sum(M, 0, np.int8), M.mean(), np.prod(()), np.sum((1, 2), keepdims=True), np.sum(range(n))
    np.eye(k, n), np.identity(0), np.eye(2, dtype=None), np.eye(2, order="F")
    np.array_equal(s, t), np.isclose(x, y), np.allclose([x], y), np.isclose(a, 0), np.isclose(0, a)
    np.outer(A, [1, 2]), np.kron([1, 2], A), np.kron(s, v)
    """,
    close="fc",
)
ROWS += rows(
    """
    np.clip(x, 0, 1), np.clip([x, y], 0, 1), np.clip(a, a_min=0, a_max=None), np.clip(a, max=y)
    np.clip(a, 0.5, 2), np.clip(A, w, 9), np.clip(a, 3, 1)
    np.round(x, 1), np.round([x, 1.25], 1), np.round(a, k), np.round(a, 30), np.round(a, 1, o)
    np.nan_to_num(x), np.nan_to_num([x, y]), np.nan_to_num(s, nan=y)
    np.sinc(x), np.angle(x), np.polyval([x, y], 2), np.polyval((1, 2), [x, y])
    np.trapezoid([x, y]), np.gradient([x, y, 1.0]), np.ptp([x, y]), np.linalg.norm([x, y])
    """,
    "if",
    close="f",
)
ROWS += rows(
    """
    np.arange(s), np.arange(s, t), np.arange(x), np.arange(1, x, y + 0.1), np.arange(3, dtype=complex)
    np.arange(s, dtype=np.int32), np.arange(0, 2, 0.5, int), np.arange(250, 260, dtype=np.uint8)
    np.arange(2**24, 2**24 + 9, dtype=np.float32), np.arange(t, -9, -1), np.arange(5, step=2)
    np.linspace(x, x, 3), np.linspace(s, 1, 1), np.linspace(0, 1, 0), np.linspace(0, x, num=5, dtype=np.float32)
    np.linspace(x, y, 1, retstep=True), np.linspace(0, 1j, 3), np.linspace(0, 1, 3, axis=0)
    np.mgrid[0 : x : 0.25, 1:3], np.mgrid[0:1:1j], np.ogrid[s:9, :2], np.r_[0:1:0.25, s]
    """,
    "iuf",
    edges=False,
)
