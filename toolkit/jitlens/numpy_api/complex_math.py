"""The functions of `cmath` that are common in loops. Their rare cases, and the others, call `cmath` itself."""

from __future__ import annotations

import cmath
import math
from typing import Any

from jitlens.numpy_api.library import called
from jitlens.tracing.rules import composite


@composite(cmath.isnan)
def _isnan(z: Any, /) -> Any:
    return math.isnan(complex(z).real) or math.isnan(complex(z).imag)


@composite(cmath.isinf)
def _isinf(z: Any, /) -> Any:
    return math.isinf(complex(z).real) or math.isinf(complex(z).imag)


@composite(cmath.isfinite)
def _isfinite(z: Any, /) -> Any:
    return math.isfinite(complex(z).real) and math.isfinite(complex(z).imag)


@composite(cmath.rect)
def _rect(r: Any, phi: Any, /) -> Any:
    r, phi = float(r), float(phi)
    if math.isfinite(r) and math.isfinite(phi):
        return complex(r * math.cos(phi), r * math.sin(phi))
    return called(cmath.rect, r, phi)


@composite(cmath.exp)
def _exp(z: Any, /) -> Any:
    z = complex(z)
    if -700 < z.real < 700 and math.isfinite(z.imag):
        return cmath.rect(math.exp(z.real), z.imag)
    return called(cmath.exp, z)
