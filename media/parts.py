"""Find where recordings have been joined end to end into one file, as `cat` does.

A demuxer learns a file's streams from its start, and misreads or passes over a later part that has others.
So each part is opened as a file of its own.
"""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from reelpick.media.isolation import PULSE

_CHUNK = 2**20
_CONTEXT = 2**12  # Bytes on each side of a match that can be looked at, whichever chunk it is in.

_TS_PACKET = 188
_TS_PAT = re.compile(rb"\x47\x40\x00")  # A packet that starts the table of programs.
_PS_SYSTEM_HEADER, _PS_PACK = re.compile(rb"\x00\x00\x01\xbb"), b"\x00\x00\x01\xba"
_OGG_FIRST_PAGE = re.compile(rb"OggS\x00\x02\x00{8}")
_FLV_HEADER = re.compile(rb"FLV\x01[\x00-\x05]\x00\x00\x00\x09\x00{4}")
_NUT_HEADER = re.compile(rb"nut/multimedia container\x00")
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_MATROSKA_HEADER = re.compile(_EBML + rb".{1,40}\x42\x82.{1,8}(webm|matroska)", re.DOTALL)
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class ByteRange(NamedTuple):
    start: int
    end: int


class FileWindow(io.RawIOBase):
    """Some of a file's bytes, read as if they were all of it."""

    def __init__(self, file: BinaryIO, extent: ByteRange) -> None:
        self._file, self._extent = file, extent
        file.seek(extent.start)

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = max(self._extent.end - self._file.tell(), 0)
        return self._file.read(left if size < 0 else min(size, left))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = (self._extent.start, self._file.tell(), self._extent.end)[whence]
        return self._file.seek(max(base + offset, self._extent.start)) - self._extent.start


def find_parts(file: BinaryIO, format: str) -> list[ByteRange]:
    """The parts, in order, which together are the whole file. `format` is FFmpeg's name for the first."""
    size = file.seek(0, io.SEEK_END)
    starts = _FINDERS[format](file) if format in _FINDERS else ()
    return [ByteRange(*ends) for ends in pairwise(sorted({0, *starts, size}))]


def _matches(file: BinaryIO, pattern: re.Pattern[bytes], start: int = 0) -> Iterator[tuple[int, bytes, int]]:
    """For each match from `start` on: its offset in the file, the bytes around it, and its place in those."""
    while True:
        base = file.seek(max(start - _CONTEXT, 0))
        data = file.read(start - base + _CHUNK + _CONTEXT)
        if base + len(data) <= start:
            return
        PULSE.set()
        for match in pattern.finditer(data, start - base):
            if base + match.start() < start + _CHUNK:
                yield base + match.start(), data, match.start()
        start += _CHUNK


def _transport_stream_starts(file: BinaryIO) -> Iterator[int]:
    """Where the first program's streams change (ISO/IEC 13818-1, section 2.4.4). A new clock alone is no new part."""
    known = repeated = None
    for offset, data, at in _matches(file, _TS_PAT):
        # Both tables come ten times a second, mostly side by side, and only each packet's counter differs.
        pair = data[at + 4 : at + _TS_PACKET + 3], data[at + _TS_PACKET + 4 : at + 2 * _TS_PACKET]
        if pair == repeated:
            continue
        programs = _section(data, at)
        entries = (programs[entry : entry + 4] for entry in range(8, len(programs) - 7, 4))
        # Program 0 stands for the network's own table.
        if not (entry := next((each for each in entries if any(each[:2])), None)):
            continue
        following = _TS_PAT.search(data, at + _TS_PACKET)
        map_header = bytes([0x47, 0x40 | entry[2] & 0x1F, entry[3]])
        map_at = data.find(map_header, at + _TS_PACKET, following.start() if following else None)
        repeated = pair if map_at == at + _TS_PACKET else None
        program_map = _section(data, map_at) if map_at >= 0 else b""
        streams = program_map[12 + (int.from_bytes(program_map[10:12]) & 0xFFF) : -4]
        if streams and streams != known and program_map[0] == 2 and _is_intact(programs) and _is_intact(program_map):
            if known is not None:
                yield offset
            known = streams


def _section(data: bytes, at: int) -> bytes:
    """The table that starts in the transport packet at `at`, as far as that packet holds it."""
    packet = data[at : at + _TS_PACKET]
    if len(packet) < _TS_PACKET:
        return b""
    payload = packet[5 + packet[4] :] if packet[3] & 0x20 else packet[4:]  # After any adaptation field.
    section = payload[1 + payload[0] :] if payload else b""
    return section[: 3 + (int.from_bytes(section[1:3]) & 0xFFF)]


def _is_intact(section: bytes) -> bool:
    """Whether its checksum holds. That is zlib's, with the bits of each byte in the other order."""
    return zlib.crc32(section.translate(_REVERSED_BITS)) == 0xFFFFFFFF


def _program_stream_starts(file: BinaryIO) -> Iterator[int]:
    """Where a system header lists other streams, or comes with a clock that has gone back."""
    known, latest = None, 0
    for offset, data, at in _matches(file, _PS_SYSTEM_HEADER):
        pack_at = data.rfind(_PS_PACK, max(at - 21, 0), max(at - 8, 0))  # A pack's header has 12 to 21 bytes.
        if pack_at < 0:
            continue
        stream_ids = data[at + 12 : at + 6 + int.from_bytes(data[at + 4 : at + 6]) : 3]
        clock = _pack_clock(data[pack_at + 4 : pack_at + 9])
        if known is not None and (stream_ids != known or clock <= latest):
            yield offset - (at - pack_at)
        known, latest = stream_ids, clock


def _pack_clock(field: bytes) -> int:
    """The clock has 33 bits in three groups, each followed by a marker bit. In MPEG-2 they start two bits earlier."""
    bits = int.from_bytes(field) >> (2 if field[0] >> 6 == 1 else 0)
    return (bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF


def _ogg_starts(file: BinaryIO) -> Iterator[int]:
    """A link of a chain opens with the first page of each of its streams, one after the other."""
    follows_at = 0
    for offset, data, at in _matches(file, _OGG_FIRST_PAGE):
        if offset != follows_at:
            yield offset
        segments = int.from_bytes(data[at + 26 : at + 27])
        follows_at = offset + 27 + segments + sum(data[at + 27 : at + 27 + segments])


def _header_starts(header: re.Pattern[bytes], file: BinaryIO, start: int = 0) -> Iterator[int]:
    return (offset for offset, _, _ in _matches(file, header, start))


def _matroska_starts(file: BinaryIO) -> Iterator[int]:
    """A segment that states its size is passed over. One that was written live does not, and is searched."""
    at = 0
    while True:
        file.seek(at)
        name, field = file.read(4), file.read(8)
        if name not in (_EBML, _SEGMENT) or not any(field[:1]):
            return
        if name == _EBML:
            yield at
        length = 9 - field[0].bit_length()
        unknown = 2 ** (7 * length) - 1
        size = int.from_bytes(field[:length]) & unknown
        if size in (0, unknown):
            yield from _header_starts(_MATROSKA_HEADER, file, at)
            return
        at += 4 + length + size


def _mp4_starts(file: BinaryIO) -> Iterator[int]:
    """A file type box that follows a movie box starts another movie, if one comes after it."""
    at, size, start, has_movie = 0, file.seek(0, io.SEEK_END), None, False
    while at + 8 <= size:
        file.seek(at)
        header = file.read(16)
        PULSE.set()
        if header[4:8] == b"ftyp" and has_movie:
            start = at
        elif header[4:8] == b"moov":
            yield start or 0
            has_movie = True
        length = int.from_bytes(header[8:] if int.from_bytes(header[:4]) == 1 else header[:4])
        if length < 8:
            return
        at += length


_FINDERS: dict[str, Callable[[BinaryIO], Iterator[int]]] = {
    "mpegts": _transport_stream_starts,
    "mpeg": _program_stream_starts,
    "ogg": _ogg_starts,
    "flv": partial(_header_starts, _FLV_HEADER),
    "nut": partial(_header_starts, _NUT_HEADER),
    "matroska,webm": _matroska_starts,
    "mov,mp4,m4a,3gp,3g2,mj2": _mp4_starts,
}
