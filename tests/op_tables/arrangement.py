"""Rows for making, indexing, rearranging and joining arrays."""

from op_tables.row import rows

ROWS = rows(
    """
    np.zeros((n, 2), a.dtype), np.ones(n), np.zeros((2, n), order="F"), np.zeros(())
    np.ones(k)
    np.zeros(shape=A.shape, dtype="i4"), np.ones([n, 3], bool)
    q = np.empty((n, 2), v.dtype); q[...] = v[:, None]; q
    q = np.ndarray((2, n)); q.fill(3); q
    q = np.empty_like(a); q[...] = a; q
    np.zeros_like(a), np.ones_like(a, float), np.zeros_like(A, shape=(2, n)), np.ones_like(s)
    np.full(n, s), np.full((2, n), x), np.full((2, n), v)
    np.full_like(a, 3), np.full_like(a, s, order="C")
    o.fill(x); o
    np.array(a), np.array(a, order="F"), np.array(a, ndmin=3), np.array(s), np.array(x)
    np.array([s, t]), np.array([[x, 1], [2, y]]), np.array([v, w]), np.array([])
    np.array([1, 2, 3], a.dtype), np.array(range(n))
    np.asarray(a), np.asanyarray(a, complex), np.asarray(a, order="C")
    np.ascontiguousarray(a), np.asfortranarray(a)
    a.copy(), np.copy(a), a.copy("F"), a.copy(order="K"), s.copy()
    a.astype(a.dtype, copy=False), np.astype(a, complex), a.astype(complex, order="C")
    a.shape, a.ndim, a.size, a.dtype, a.itemsize, a.nbytes, np.shape(a), np.ndim(s), np.size(a), np.size(A, 1)
    np.zeros((2, 3)).strides, np.result_type(a, x)
    np.eye(n), np.eye(3, n, k, v.dtype), np.identity(n, int)
    np.tri(n), np.tri(3, n, k, dtype=bool)
    np.tril(A), np.triu(A, k), np.triu(T, 1)
    np.diag(v), np.diag(v, k), np.diag(A), np.diag(A, k)
    np.diagflat(u), np.diagonal(T, k, 1, 2), A.diagonal()
    np.fill_diagonal(S, s); S
    np.fill_diagonal(S, v); S
    np.meshgrid(u, w), np.meshgrid(u, v, w, indexing="ij")
    np.meshgrid(u, w, sparse=True)
    np.vander(u, 3)
    """,
    close="c",
)
ROWS += rows(
    """
    np.arange(n), np.arange(k, n), np.arange(n, k, -2), np.arange(n, dtype=v.dtype)
    np.arange(0, n, k)
    np.arange(x, 9, 0.3), np.arange(0.5, n), np.arange(s, 8)
    np.arange(0, 1, 0.1, dtype=np.float32), np.arange(stop=n)
    np.linspace(x, y, n), np.linspace(0, 1, n, endpoint=False), np.linspace(s, t)
    np.linspace(0, x, n, retstep=True)
    np.linspace(0, 10, n, dtype=int), np.linspace(u, 7, 4)
    np.mgrid[0:3, k:n], np.mgrid[0:1:5j, 0:n], np.mgrid[:n]
    np.ogrid[0:3, 0:n:2], np.ogrid[-1:1:4j]
    np.indices((2, n)), np.indices((n, 3), sparse=True)
    np.fromfunction(lambda row, column: row * 2 + column, (3, n))
    np.fft.fftfreq(n, 0.1), np.fft.rfftfreq(n)
    np.triu_indices(n), np.tril_indices(n, k), np.triu_indices(3, 1, n)
    np.triu_indices_from(S, 1), np.tril_indices_from(A), np.diag_indices(n), np.diag_indices_from(S)
    np.unravel_index(i, (3, n)), np.unravel_index(v.argmax(), (3, n))
    np.ravel_multi_index((i, i), (n, n))
    """,
    "iuf",
    edges=False,
)
ROWS += rows("np.logspace(0, x, n), np.geomspace(1, 9, n)", "if", close="f", edges=False)

# Indexing
ROWS += rows(
    """
    v[k], A[1, -1], a[()], a[...], a[None], a[..., None]
    A[1], A[:, k], T[..., 0], T[0, :, None, ::2]
    v[k:], v[:k], v[::-1], v[n:k:-2], A[1:-1, k:n]
    v[::k]
    A[2**62 :: 2**62], A[:: 2**62]
    v[i[0] : i[1]]
    v[i], A[:, i], v[J], v[[0, -1]]
    S[i, i], S[i[:, None], i], S[i, 1:], T[0, :, i]
    a[m], A[:, p], S[p, 1], T[:, M]
    v[k] = s; v
    v[0] = x; v
    A[:, 1:] = A[:, :-1]; A
    A[...] = v; A
    v[::-1] = v; v
    v[i] = s; v
    A[:, i] = A; A
    v[i] += v; v
    o[m] = x; o
    o[m] = a[m]; o
    o[m] *= a[m]; o
    A[:, p] = 1; A
    A.flat[k], A.flat[i], A.flat[1::2]
    S.flat[:: n + 1] = s; S
    S.flat[:: n + 1] += s; S
    A.flat[k] = s; A
    A.flat[i] = u; A
    A[np.s_[1:, ::2]], v[np.index_exp[k:]]
    sum(A[index] != 0 for index in np.ndindex(A.shape)), sum(r * c for r, c in np.ndindex(2, k))
    sum(index[1] * (item != 0) for index, item in np.ndenumerate(A))
    sum(q != 0 for q in A.flat)
    np.place(o, m, [1, 0]); o
    np.take(v, i), A.take(i, 1), np.take(A, J), np.take(v, 0)
    np.take(v, i, mode="wrap"), v.take(i, mode="clip")
    np.take_along_axis(A, J, 1)
    np.put_along_axis(A, J[:, :1], s, 1); A
    np.put(v, i, s); v
    A.put(i, v); A
    S[np.ix_(i, i)]
    np.nonzero(A), v.nonzero(), np.where(M), np.flatnonzero(a)
    np.argwhere(A)
    np.compress(p, v), A.compress(p, axis=1), np.extract(m, a)
    np.choose(i % 2, [v, w]), (i % 2).choose((v, w))
    np.delete(v, 0), np.delete(A, i, 1), np.insert(v, k, s)
    """,
    close="c",
)

ROWS += rows("v[x + x]", "i")

# Shapes
ROWS += rows(
    """
    a.reshape(-1), np.reshape(a, (1, -1)), s.reshape(1)
    A.reshape(n, -1)
    A.reshape((n, -1), order="F")
    T.reshape(-1, n), T.reshape(len(T), -1)
    A.reshape(7, 3, 3)
    a.ravel(), np.ravel(a, "F")
    a.flatten(), a.flatten("F")
    q = a.copy(); q.shape = (1, a.size); q
    a.T, np.transpose(a), T.transpose(1, 0, 2), T.transpose((2, 0, 1)), np.permute_dims(A, (1, 0))
    T.mT, np.matrix_transpose(A), np.swapaxes(T, 0, 2), A.swapaxes(0, 1), np.moveaxis(T, 0, -1)
    np.rollaxis(T, 2), np.rollaxis(T, 0, 3)
    np.expand_dims(a, 0), np.expand_dims(A, (0, -1)), A[:1].squeeze(0), np.squeeze(np.ones((1, 3, 1)))
    np.squeeze(A, 0)
    np.atleast_1d(a), np.atleast_2d(a), np.atleast_3d(a), np.atleast_1d(s), np.atleast_1d(u, v)
    np.broadcast_to(v, (2, n)), np.broadcast_to(s, (n,))
    [q + 0 for q in np.broadcast_arrays(u[:, None], w)]
    np.lib.stride_tricks.sliding_window_view(v, 3)
    np.lib.stride_tricks.sliding_window_view(A, (2, 2))
    np.lib.stride_tricks.sliding_window_view(A, k, axis=1)
    np.lib.stride_tricks.sliding_window_view(v, (2, 2), (0, 0))
    np.flip(a), np.flip(T, (0, 2)), np.flipud(A), np.fliplr(A)
    np.rot90(A), np.rot90(A, 2), np.rot90(T, -1), np.rot90(A, 4)
    np.roll(a, k), np.roll(A, -1, 0), np.roll(A, (1, k), (0, 1)), np.roll(v, 50)
    np.fft.fftshift(A), np.fft.ifftshift(A, 1)
    np.concatenate((A, B)), np.concatenate([A, B], axis=1), np.concatenate((A, w), None)
    np.concatenate((v, [1, 2], u)), np.concatenate((v, w), dtype=complex)
    np.concatenate(T), np.concatenate((A[:1], A[1:]), out=B)
    np.stack((a, b)), np.stack([A, B], -1), np.stack([A, B], axis=1)
    np.stack((v, u))
    np.vstack((A, w)), np.hstack((A, B)), np.hstack([v, s, 1]), np.dstack((A, B)), np.column_stack((u, B))
    np.append(v, t), np.append(A, B, 0)
    np.r_[v, 0, w], np.c_[u, B]
    np.r_[0:n, 5]
    np.block([[A, B], [B, A]])
    np.split(v, [1, 3]), np.split(A, 3, axis=1)
    np.array_split(v, 4), np.array_split(A, [k], 1)
    np.hsplit(A, [2]), np.vsplit(A, 1), np.dsplit(T, [1]), np.unstack(np.stack((v, v)))
    np.repeat(a, 2), A.repeat(3, 0), np.repeat(s, n)
    np.repeat(v, k)
    np.repeat(v, i)
    np.tile(a, 2), np.tile(v, (2, 1)), np.tile(A, (n, 2))
    np.resize(A, (2, 7))
    np.pad(A, 1), np.pad(v, (2, 0), constant_values=s)
    np.pad(A, ((1, 2), (4, 3)), mode="$")
    np.pad(v, k, "$")
    np.pad(v, 2, constant_values=(1, 0)), np.pad(v, 2, "maximum")
    a.view(), a.view(a.dtype)
    np.apply_along_axis(lambda line: line[::-1] + line[0], 1, A)
    np.apply_along_axis(lambda line: line[0] + line[-1], 0, T)
    """,
    each="edge wrap reflect symmetric",
)
ROWS += rows("a.view(np.uint32 if a.itemsize == 4 else np.int8)", "if")
