"""Stands in for `cupy.ndarray` and CuPy's functions, with NumPy working on the emulated device memory."""

import functools
import math
from types import SimpleNamespace

import numpy as np

from . import cuda

_METHODS = """all any argmax argmin argsort astype clip conj copy cumprod cumsum diagonal dot fill flatten max mean min
    nonzero prod ravel repeat reshape round sort squeeze std sum swapaxes take trace transpose var view"""
_TAKE_HOST_ARRAYS = (np.array, np.asarray)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype, shape = np.dtype(dtype), tuple(shape)
        self.data = cuda.alloc(math.prod(shape) * dtype.itemsize) if memptr is None else memptr
        interface = {
            "data": (self.data.ptr or 512, False),
            "typestr": dtype.str,
            "version": 3,
            "shape": shape,
        }
        interface["strides"] = strides and tuple(strides)
        self._host = np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)
        self.base, self.device = None, cuda.Device(0)
        low, high = np.lib.array_utils.byte_bounds(self._host)
        memory = self.data.mem
        assert not self.size or memory.ptr <= low < high <= memory.ptr + memory.size

    @property
    def flags(self):
        own = self._host.flags
        return SimpleNamespace(c_contiguous=own.c_contiguous, f_contiguous=own.f_contiguous)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if any(hasattr(x, "__array_ufunc__") and not isinstance(x, (ndarray, np.ndarray)) for x in inputs):
            return NotImplemented
        return apply(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        return apply(func, *args, **kwargs)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(apply(np.array, x) if isinstance(x, np.ndarray) else x for x in parts)
        return apply(np.ndarray.__getitem__, self, parts if any(x is ... for x in parts) else (*parts, ...))

    def __setitem__(self, key, value):
        apply(np.ndarray.__setitem__, self, key, value)

    def __repr__(self):
        return repr(self.get())

    def get(self, stream=None, order="C", out=None):
        if out is not None and not (out.dtype == self.dtype and out.shape == self.shape and out.flags.forc):
            raise RuntimeError("`out` does not fit")
        cuda.counts["downloads"] += 1
        cuda.get_current_stream().synchronize()
        result = np.empty(self.shape, self.dtype, order) if out is None else out
        result[...] = self._host
        return result

    def set(self, arr, stream=None):
        if not (isinstance(arr, np.ndarray) and arr.dtype == self.dtype and arr.shape == self.shape):
            raise TypeError("the array does not fit")
        if not self._host.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        dense = np.asarray(arr, order="C" if self._host.flags.c_contiguous else "F")
        self.data.copy_from_host_async(dense.ctypes.data, self.nbytes, stream)


for _name in "shape strides dtype ndim size nbytes itemsize".split():
    setattr(ndarray, _name, property(lambda self, name=_name: getattr(self._host, name)))
for _name in ("T", "real", "imag"):
    setattr(ndarray, _name, property(lambda self, name=_name: apply(getattr, self, name)))
for _name in _METHODS.split():
    setattr(
        ndarray, _name, lambda self, *a, _name=_name, **k: apply(getattr(np.ndarray, _name), self, *a, **k)
    )
for _name in "__bool__ __int__ __float__ __complex__ item tolist".split():
    setattr(ndarray, _name, lambda self, _name=_name: getattr(self.get(), _name)())


def apply(function, /, *args, **kwargs):
    """Call a NumPy function as CuPy's of the same name: on device arrays only, and giving device arrays."""
    given = []

    def unwrap(thing):
        if isinstance(thing, ndarray):
            given.append(thing)
            return thing._host
        if isinstance(thing, np.ndarray) and thing.ndim and function not in _TAKE_HOST_ARRAYS:
            raise TypeError(f"Unsupported type {type(thing)}")
        return type(thing)(map(unwrap, thing)) if type(thing) in (list, tuple) else thing

    def wrap(thing):
        if isinstance(thing, (list, tuple)):
            return tuple(map(wrap, thing))
        if not isinstance(thing, (np.ndarray, np.generic)):
            return thing
        for array in given:
            if thing is array._host:
                return array
        for array in given:
            if np.may_share_memory(thing, array._host):
                view = ndarray(
                    thing.shape, thing.dtype, array.data + (thing.ctypes.data - array.data.ptr), thing.strides
                )
                view.base = array if array.base is None else array.base
                return view
        if thing.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {thing.dtype}")
        result = ndarray(thing.shape, thing.dtype, None, np.empty_like(thing).strides if thing.size else None)
        cuda.get_current_stream()._drain()
        result._host[...] = thing
        return result

    args, kwargs = unwrap(args), {name: unwrap(value) for name, value in kwargs.items()}
    with cuda.lock, np.errstate(all="ignore"):
        cuda.get_current_stream()._drain()
        try:
            return wrap(function(*args, **kwargs))
        finally:
            given.clear()  # the functions above are in a cycle, which would keep these arrays alive


def _ufunc(ufunc):
    """CuPy has these methods for a few ufuncs only, and its kernels flush float32 subnormals."""

    def flushed(*args, **kwargs):
        result = ufunc(*args, **kwargs)
        if isinstance(result, np.ndarray) and result.dtype == np.float32:
            result[abs(result) < np.finfo(np.float32).tiny] *= 0
        return result

    def method(name, supported, *args, **kwargs):
        if ufunc not in supported:
            raise NotImplementedError(f"`{ufunc.__name__}.{name}` is not supported yet")
        return apply(getattr(ufunc, name), *args, **kwargs)

    own = functools.partial(apply, flushed)
    own.accumulate = functools.partial(method, "accumulate", (np.add, np.multiply))
    own.reduce = functools.partial(method, "reduce", (np.add, np.multiply))
    own.at, own.outer = (functools.partial(apply, getattr(ufunc, name)) for name in ("at", "outer"))
    return own


class Generator:
    def __init__(self, seed=None):
        self._rng = np.random.default_rng(seed)

    def _draw(self, name, *args):
        return apply(np.array, getattr(self._rng, name)(*args))

    def random(self, size=None, dtype=np.float64):
        return self._draw("random", size, dtype)

    def standard_normal(self, size=None, dtype=np.float64):
        return self._draw("standard_normal", size, dtype)

    def integers(self, low, high=None, size=None, dtype=np.int64):
        return self._draw("integers", low, high, size, dtype)


def like(numpy_module, name):
    """The attribute of CuPy that has this name in a module of NumPy."""
    found = getattr(numpy_module, name)
    if isinstance(found, np.ufunc):
        return _ufunc(found)
    return functools.partial(apply, found) if callable(found) and not isinstance(found, type) else found
