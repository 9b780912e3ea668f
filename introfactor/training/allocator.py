"""The C library's allocator, set for a CPU step that frees and allocates the same tensors again and again."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns freed memory to the system, and faulting it in again takes up to a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # The largest that it takes.
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)
