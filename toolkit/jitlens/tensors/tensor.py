"""The immutable array that knows its device."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitlens.placement import devices
from jitlens.placement.devices import HOST
from jitlens.placement.memory import transfer
from jitlens.tensors import eager
from jitlens.tracing.operators import UFUNCS

_new = object.__new__
_METHODS = (
    "all any argmax argmin argsort clip conj conjugate copy cumprod cumsum diagonal dot max mean min nonzero "
    "prod ravel repeat round squeeze std sum swapaxes take trace var"
).split()


class Tensor:
    """An immutable array on a device. `jl.constant` makes one, and NumPy's functions and operators work on it."""

    __slots__ = ("__weakref__", "_data", "_device")
    _data: Any  # an array of the device, or on the host a NumPy scalar
    _device: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Make a tensor with `jl.constant(value)`.")

    @property
    def device(self) -> str:
        """The short name of the device, such as "cpu:0"."""
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._data.size

    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    imag = property(np.imag)

    def numpy(self) -> Any:
        """A copy of the values: a NumPy array, or a NumPy scalar if there are no axes."""
        array = np.array(self)
        return array if array.ndim else array[()]

    def to(self, device: str) -> Tensor:
        """The same values on another device."""
        name = device if device == self._device else devices.resolve(devices.short_name(device))
        if name in (self._device, devices.AUTO):
            return self
        moved = transfer(np.asarray(self) if self._device == HOST else self._data, self._device, name)
        return on_host(moved) if name == HOST else of((moved,), name)

    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def astype(self, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Any:
        """A tensor never changes, so `order` and `copy` make no difference."""
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"Cannot cast from {self.dtype} to {np.dtype(dtype)} according to the rule {casting!r}"
            )
        return np.astype(self, dtype)  # type: ignore[call-overload]

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._device == HOST:
            return np.array(eager.protected(np.asarray(self._data).view()), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"A tensor on {self._device} has to be copied to become a NumPy array.")
        return np.asarray(transfer(self._data, self._device, HOST), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if any(map(_takes_over, inputs)):
            return NotImplemented
        if method == "__call__" and not kwargs:
            return eager.site(ufunc).entry(*inputs)
        return eager.call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
            return NotImplemented
        return eager.call_numpy(function, args, kwargs)

    def _exported(self) -> Any:
        """Consumers of DLPack may write, and a virtual device's memory is its own."""
        return self._data.copy() if self._device.startswith("gpu") else np.array(self)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        shares = copy is False and self._device == HOST
        return (np.asarray(self) if shares else self._exported()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (self._data if self._device.startswith("gpu") else np.empty(0)).__dlpack_device__()

    def __getitem__(self, key: Any) -> Any:
        __tracebackhide__ = True
        return eager.call_numpy(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("A tensor cannot be changed. Make a new one, with `np.where` for example.")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def _on_host(self) -> Any:
        return self._data if self._device == HOST else np.asarray(self)

    def __bool__(self) -> bool:
        return bool(self._on_host())

    def __int__(self) -> int:
        return int(self._on_host())

    def __float__(self) -> float:
        return float(self._on_host())

    def __complex__(self) -> complex:
        return complex(self._on_host())

    def __index__(self) -> int:
        return operator.index(self._on_host())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._on_host()[()], ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._on_host(), spec) if spec else str(self)

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype}, device={self._device!r})"

    def __reduce__(self) -> Any:
        return _restored, (np.asarray(self), self._device)

    __hash__ = None  # type: ignore[assignment]


def of(parts: tuple[Any], device: str = HOST) -> Tensor:
    """A tensor around data that nothing else will write to. Native code passes the data in a tuple."""
    made = _new(Tensor)
    (made._data,) = parts
    made._device = device
    return made


def on_host(array: Any) -> Tensor:
    return of((array if array.ndim else array[()],))


def _restored(array: np.ndarray, device: str) -> Tensor:
    return on_host(np.array(array)).to(device)


def _takes_over(operand: Any) -> bool:
    """Whether an operand has a meaning of its own for ufuncs, as a ragged tensor or a data frame does."""
    return hasattr(operand, "__array_ufunc__") and not isinstance(operand, (Tensor, np.ndarray))


def _operator(function: Any, arity: int, reflected: bool = False) -> Callable[..., Any]:
    site = eager.site(function)

    def unary(self: Tensor) -> Any:
        __tracebackhide__ = True
        return site.entry(self)

    def binary(self: Tensor, other: Any) -> Any:
        __tracebackhide__ = True
        if type(other) is not Tensor and not isinstance(other, _OPERANDS):
            return NotImplemented
        return site.entry(other, self) if reflected else site.entry(self, other)

    return unary if arity == 1 else binary


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return function(self, *args, **kwargs)

    method.__doc__ = f"`np.{function.__name__}` of this tensor."
    return method


_OPERANDS = (int, float, Tensor, np.ndarray, np.generic, complex, list, tuple, range)
for _name, _ufunc in {**UFUNCS, "divmod": np.divmod}.items():
    _function = operator.pow if _name == "pow" else _ufunc  # `x ** 0.5` is a square root, unlike `np.power`
    setattr(Tensor, f"__{_name.rstrip('_')}__", _operator(_function, _ufunc.nin))
    if hasattr(np.ndarray, _reflected := f"__r{_name.rstrip('_')}__"):
        setattr(Tensor, _reflected, _operator(_function, 2, reflected=True))
for _name in _METHODS:
    setattr(Tensor, _name, _method(getattr(np, _name)))
