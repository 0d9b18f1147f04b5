"""The calls on memory mappings that Python's `mmap` does not offer."""

import ctypes

PROT_NONE, MAP_FIXED, MAP_NORESERVE = 0, 0x10, 0x4000

libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
libc.mmap.restype = ctypes.c_void_p
