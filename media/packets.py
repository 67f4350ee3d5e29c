"""List a video's packets, and note what is visibly wrong with them, without decoding any."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import av.logging
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from reelpick.media.container import NoVideoError, read_packets
from reelpick.schemas.errors import InputError
from reelpick.schemas.limits import MAX_FRAMES

MISSING = -(2**62)
_WIPED = bytes(32)  # H.264 and HEVC never have even three zeros in a row.
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}  # In the header that MP4 and Matroska give such a stream.


class Packets(NamedTuple):
    """Columns, in decoding order, and what holds for the list as a whole."""

    pts: NDArray[np.int64]
    dts: NDArray[np.int64]
    offset: NDArray[np.int64]
    size: NDArray[np.int64]
    ticks: NDArray[np.int64]  # For which it is shown.
    is_key: NDArray[np.int64]
    is_hidden: NDArray[np.int64]
    is_damaged: NDArray[np.int64]
    follows_loss: NDArray[np.int64]  # The demuxer had to skip something to reach it.
    headers: dict[int, bytes]  # The codec's header from a packet on, where the container gives a new one midway.
    has_alpha: bool  # Transparency comes beside the packets, as in WebM.
    cut_off: bool  # The file broke off after the last.


def list_packets(
    path: Path, container: InputContainer, stream: av.VideoStream, most: int = MAX_FRAMES + 1, until: float = np.inf
) -> Packets:
    """Up to `most`, or until their clock passes `until`."""
    rows, headers, count, length_size = array("q"), {}, 0, _length_size(stream)
    # A browser's recorder sets this flag whether or not anything is transparent.
    may_have_alpha = any(name.lower() == "alpha_mode" and value == "1" for name, value in stream.metadata.items())
    has_alpha = False
    with _complaints() as complaints:

        def complained() -> bool:
            found = any(name == container.format.name for _, name, _ in complaints)
            complaints.clear()
            return found

        for count, packet in enumerate(read_packets(container, stream), 1):
            pts, dts, offset = packet.pts, packet.dts, packet.pos
            if count == 1 and packet.has_sidedata("encryption_info"):
                raise InputError(path, "the video is encrypted")
            if packet.has_sidedata("new_extradata"):
                headers[count - 1] = bytes(packet.get_sidedata("new_extradata"))
            has_alpha = has_alpha or (may_have_alpha and packet.has_sidedata("matroska_block_additional"))
            rows.extend((
                MISSING if pts is None else pts,
                MISSING if dts is None else dts,
                MISSING if offset is None else offset,
                packet.size,
                packet.duration or 0,
                packet.is_keyframe,
                packet.is_discard,
                packet.is_corrupt or bool(length_size and _is_garbled(bytes(packet), length_size)),
                bool(complaints) and complained(),
            ))  # fmt: skip
            if count == most or (dts is not None and dts > until):
                break
        cut_off = bool(count) and (complained() or packet.is_corrupt or _indexed_past_end(container, stream))
    if not count:
        raise NoVideoError(path, "the video has no frames")
    check_frames(path, count)
    if headers:
        headers = {0: stream.cctx.extradata or b""} | headers
    columns = np.frombuffer(rows, np.int64).reshape(count, -1).T
    return Packets._make((*columns, headers, has_alpha, cut_off))


def check_frames(path: Path, count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(path, f"the video is past the limit of {MAX_FRAMES:,} frames")


@contextmanager
def _complaints() -> Iterator[list[tuple[int, str, str]]]:
    """A demuxer that loses its place says so only in FFmpeg's log."""
    before = av.logging.get_level()
    av.logging.set_skip_repeated(False)
    av.logging.set_level(av.logging.ERROR)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(before)


def _indexed_past_end(container: InputContainer, stream: av.VideoStream) -> bool:
    entries = stream.index_entries
    return bool(len(entries)) and entries[-1].pos + entries[-1].size > (container.size or np.inf)


def _length_size(stream: av.VideoStream) -> int:
    """The bytes that give each NAL unit's length, or 0 for a stream that is not made of those."""
    header, at = stream.cctx.extradata or b"", _LENGTH_SIZE_AT.get(stream.cctx.name)
    return (header[at] & 3) + 1 if at and len(header) > at and header[0] == 1 else 0


def _is_garbled(packet: bytes, length_size: int) -> bool:
    """Most frames are never decoded, so this is the only look that they get. Zeros at the end are padding."""
    at = 0
    while at + length_size < len(packet) and (length := int.from_bytes(packet[at : at + length_size])):
        at += length_size + length
    return at == 0 or at > len(packet) or any(packet[at:]) or (_WIPED in packet and _WIPED in packet.rstrip(b"\0"))
