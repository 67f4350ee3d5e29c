"""When each packet of a video is shown, read without decoding it."""

from array import array
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reelpick.media.container import decode_packet, open_file, open_video, read_packets
from reelpick.schemas.errors import InputError
from reelpick.schemas.limits import MAX_DURATION_S

_MISSING = -(2**62)
# Formats whose timestamps follow decoding order, so say nothing of when a B-frame is shown.
_UNORDERED = {"avi", "asf", "h264", "hevc", "m4v"}
# Formats that are joined end to end, with a jump in the clock at each seam.
_JOINABLE = {"mpegts", "mpeg"}
_SEAM_S = 10.0
# Every frame of these is painted over the one before, whatever its packet claims.
_PAINTED = {"gif", "apng", "webp_anim"}


@dataclass(frozen=True)
class Timeline:
    """Arrays have one entry for each packet, in decoding order."""

    path: Path
    pixels: int  # In a frame.
    pixel_aspect: float
    duration_s: float
    origin_s: float  # Time 0 on the file's own clock, which its sound follows too.
    # Counted from the first frame that a player shows. Frames hidden by an edit list lie outside.
    time_s: NDArray[np.float64]
    # The packets that a player shows, in the order that it shows them.
    shown: NDArray[np.intp]
    # The packets that decoding can start from, in order. The first is packet 0.
    keys: NDArray[np.intp]
    # The file's own clock and byte offset, to seek by and to recognise where a seek landed.
    stamp: NDArray[np.int64]
    offset: NDArray[np.int64]
    size: NDArray[np.int64]  # In bytes.

    @cached_property
    def shown_s(self) -> NDArray[np.float64]:
        return self.time_s[self.shown]

    @cached_property
    def is_anchor(self) -> NDArray[np.bool_]:
        """I- and P-frames: those shown after every frame that was decoded before them."""
        return self.time_s >= np.maximum.accumulate(self.time_s)

    def on_screen(self, time_s: float) -> int:
        """The position in `shown` of the frame that is on screen at a time."""
        return max(int(np.searchsorted(self.shown_s, time_s + 1e-6, "right")) - 1, 0)

    def key_for(self, packet: int) -> int:
        """The keyframe to decode a packet from. An open GOP's leading frames need the one before."""
        at = int(np.searchsorted(self.keys, packet, "right")) - 1
        leading = at > 0 and self.time_s[packet] < self.time_s[self.keys[at]]
        return int(self.keys[at - leading])


def read_timeline(path: Path) -> Timeline:
    with open_file(path):
        status = path.stat()
    return _read(path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=16)
def _read(path: Path, _identity: tuple[int, ...]) -> Timeline:
    with open_video(path) as (container, stream):
        rows = array("q")
        for packet in read_packets(container, stream):
            pts, dts, offset = packet.pts, packet.dts, packet.pos
            rows.extend((
                _MISSING if pts is None else pts,
                _MISSING if dts is None else dts,
                _MISSING if offset is None else offset,
                packet.size,
                packet.duration or 0,
                packet.is_keyframe,
                packet.is_discard,
            ))  # fmt: skip
        kind, codec, reorders = container.format.name, stream.cctx.name, stream.cctx.has_b_frames
        pixels, pixel_aspect = stream.cctx.width * stream.cctx.height, float(stream.sample_aspect_ratio or 1)
        tick_s, frame_s = float(stream.time_base), 1 / float(stream.guessed_rate or 25)
    if not rows:
        raise InputError(path, "the video has no frames")
    pts_, dts_, offsets, sizes, lengths, is_key, hidden = np.frombuffer(rows, np.int64).reshape(-1, 7).T
    is_shown = hidden == 0
    if (pts_ == _MISSING).any() or (reorders and kind in _UNORDERED):
        time_s = _decoding_clock(dts_, tick_s, frame_s)
        if kind in _JOINABLE:
            time_s = _close_seams(time_s, time_s, frame_s)
        if reorders:
            order = _output_order(path)
            slots = np.sort(time_s)[: len(order)]
            is_shown = np.isin(np.arange(len(time_s)), order)
            time_s[order] = slots
    else:
        time_s = pts_.astype(np.float64) * tick_s
        if kind in _JOINABLE:
            time_s = _close_seams(time_s, _decoding_clock(dts_, tick_s, frame_s), frame_s)

    keys = np.flatnonzero(is_key[:1] if codec in _PAINTED else is_key)
    if len(keys):  # A recording that starts inside a GOP shows nothing until its first keyframe.
        is_shown &= (np.arange(len(time_s)) >= keys[0]) & ((time_s >= time_s[keys[0]]) | (keys[0] == 0))
    shown = np.flatnonzero(is_shown)
    if not len(shown):
        raise InputError(path, "no frame of the video can be decoded")
    shown = shown[np.argsort(time_s[shown], kind="stable")]
    origin_s = float(time_s[shown[0]])
    time_s = (time_s - origin_s).round(6)
    duration_s = float(time_s[shown[-1]] + (max(lengths[shown[-1]], 0) * tick_s or frame_s))
    if duration_s > MAX_DURATION_S:
        raise InputError(path, f"{duration_s:,.0f} s is past the limit of {MAX_DURATION_S // 3600} hours")
    stamp = np.where(dts_ == _MISSING, pts_, dts_) if kind in _JOINABLE else pts_.copy()
    offsets = np.where(stamp == _MISSING, -1, offsets)
    keys = np.union1d([0], keys)
    return Timeline(
        path, pixels, pixel_aspect, round(duration_s, 6), origin_s, time_s, shown, keys, stamp, offsets, sizes.copy()
    )


def _decoding_clock(dts: NDArray[np.int64], tick_s: float, frame_s: float) -> NDArray[np.float64]:
    """Decoding times. A packet without one comes a frame after the packet before it."""
    index = np.arange(len(dts))
    known = np.maximum.accumulate(np.where(dts == _MISSING, 0, index))
    base = np.where(dts[known] == _MISSING, 0, dts[known])
    return base * tick_s + (index - known) * frame_s


def _close_seams(time_s: NDArray[np.float64], clock_s: NDArray[np.float64], frame_s: float) -> NDArray[np.float64]:
    """Play joined recordings one after the other."""
    gaps = np.diff(clock_s)
    seams = np.flatnonzero((gaps < -2 * frame_s) | (gaps > _SEAM_S)) + 1
    parts = np.split(time_s.copy(), seams)
    for before, part in pairwise(parts):
        part += before.max() + frame_s - part.min()
    return np.concatenate(parts)


def _output_order(path: Path) -> list[int]:
    """The packets in the order that they are shown, which only a decoder can tell for some formats."""
    order: list[int] = []
    with open_video(path) as (container, stream):
        stream.cctx.thread_type = "AUTO"
        for index, packet in enumerate(read_packets(container, stream)):
            packet.pts = index
            order += [frame.pts for frame in decode_packet(stream, packet) if frame.pts is not None]
        order += [frame.pts for frame in decode_packet(stream, None) if frame.pts is not None]
    return list(dict.fromkeys(order))
