"""Where Python keeps a tuple's items, and numpy an array's address and strides.

Kernels read these fields themselves, which is most of what makes a call cheap. The C interfaces of
both fix the offsets, and they are checked on import, since a wrong one would send a kernel astray.
"""

import ctypes
import sys

import numpy as np

from shortlist.errors import ShortlistError

ITEMS = tuple.__basicsize__
DATA = object.__basicsize__
DIMENSIONS, STRIDES = DATA + 8, DATA + 24
"""A 32-bit count, and the address of as many 64-bit strides."""


def check_headers() -> None:
    matrix = np.zeros((3, 5))
    views = matrix, matrix[1:, ::2], matrix.T[::-1], np.frombuffer(b"read only", np.uint8)
    # Only in CPython is `id` an address, and a pointer is followed only once its neighbours fit.
    if not (
        sys.implementation.name == "cpython"
        and sys.maxsize > 2**32
        and all(_word(id(views) + ITEMS + 8 * at) == id(view) for at, view in enumerate(views))
        and all(_word(id(view) + DATA) == view.ctypes.data for view in views)
        and all(ctypes.c_int32.from_address(id(v) + DIMENSIONS).value == v.ndim for v in views)
        and all(_word(_word(id(view) + STRIDES)) == view.strides[0] for view in views)
    ):
        raise ShortlistError(
            f"Shortlist cannot find the data of numpy {np.__version__}'s arrays in "
            f"{sys.implementation.name} {sys.version.split()[0]}; use a 64-bit CPython, and "
            "upgrade Shortlist or install an earlier numpy"
        )


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


check_headers()
