"""A floor: decompresses every LZ4 cubin and PTX of a file with liblz4, on all cores, and does nothing with them."""

import concurrent.futures
import ctypes
import mmap
import os
import struct
import sys
import threading
from collections.abc import Iterator

FATBIN = bytes.fromhex("50ed55ba01001000")
PTX, CUBIN, LZ4 = 1, 2, 0x2000


def payloads(data: mmap.mmap) -> Iterator[tuple[int, int, int]]:
    """The plain size, the offset and the stored size of each."""
    offset = 0
    while (offset := data.find(FATBIN, offset)) >= 0:
        offset, end = offset + 16, offset + 16 + struct.unpack_from("<Q", data, offset + 8)[0]
        while offset < end:
            kind, header, padded, stored, flags, plain = struct.unpack_from("<H2xIQI20xQ8xQ", data, offset)
            if kind in (PTX, CUBIN) and flags & LZ4:
                yield plain, offset + header, stored
            offset += header + padded


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    decompress, own = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe, threading.local()

    def inflate(payload: tuple[int, int, int]) -> bool:
        plain, offset, stored = payload
        # The largest come first, so that one buffer serves a thread.
        if not hasattr(own, "buffer"):
            own.buffer = ctypes.create_string_buffer(plain)
        return bool(decompress(ctypes.byref(ctypes.c_char.from_buffer(data, offset)), own.buffer, stored, plain) == plain)

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(pool.map(inflate, sorted(payloads(data), reverse=True))))


if __name__ == "__main__":
    main()
