"""Event names to perf codes through the system's libpfm4."""

import ctypes
import os
import struct
import threading
from typing import Dict, Sequence, Union

from collector.facts import Encoding

_PFM_OS_PERF_EVENT = 1  # the other encodings carry control bits that perf sets itself
_USER_AND_KERNEL = 0x1 | 0x8
_ATTR_BYTES = 256  # room for any version of perf_event_attr
_ATTR = struct.Struct("=I4xQ24xQ8xQQ")  # type, config, flags, config1, config2
_EXCLUDE_USER, _EXCLUDE_KERNEL = 1 << 4, 1 << 5
_ANY_PROCESSOR = "LIBPFM_ENCODE_INACTIVE"

_one_at_a_time = threading.Lock()


class _Request(ctypes.Structure):
    _fields_ = (
        ("attr", ctypes.c_void_p),
        ("full_name", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("unused", ctypes.c_int * 4),
    )


def encode(names: Sequence[str], any_processor: bool = False) -> Dict[str, Union[Encoding, str]]:
    """Each name's code, or what is wrong with it. Empty without the library.

    With `any_processor`, a name such as `skx::UOPS_ISSUED:ANY` may be of another one of this architecture.
    """
    try:
        library = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return {}
    library.pfm_strerror.restype = ctypes.c_char_p
    with _one_at_a_time:
        if any_processor:
            os.putenv(_ANY_PROCESSOR, "1")
        status = library.pfm_initialize()
        os.unsetenv(_ANY_PROCESSOR)
        encodings = {name: _encode(library, name) for name in names} if status == 0 else {}
        library.pfm_terminate()
    return encodings


def _encode(library: ctypes.CDLL, name: str) -> Union[Encoding, str]:
    attr = ctypes.create_string_buffer(_ATTR_BYTES)
    request = _Request(attr=ctypes.addressof(attr))
    status = library.pfm_get_os_event_encoding(
        name.encode(errors="replace"), _USER_AND_KERNEL, _PFM_OS_PERF_EVENT, ctypes.byref(request)
    )
    if status != 0:
        return str(library.pfm_strerror(status).decode())
    type_, config, flags, config1, config2 = _ATTR.unpack_from(attr.raw)
    return Encoding(
        type_, config, config1, config2, bool(flags & _EXCLUDE_USER), bool(flags & _EXCLUDE_KERNEL)
    )
