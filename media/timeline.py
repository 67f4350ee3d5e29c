"""When each packet of a video is shown, read without decoding it."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from reelpick.media.container import (
    INDEXED,
    check_duration,
    decode_packet,
    identity_of,
    open_file,
    open_video,
    read_packets,
)
from reelpick.media.packets import MISSING, Packets, list_packets
from reelpick.schemas.errors import InputError

# Formats whose timestamps follow decoding order, so say nothing of when a B-frame is shown.
_UNORDERED = {"avi", "asf", "h264", "hevc", "m4v"}
# Formats that are joined end to end, with a jump in the clock at each seam.
_JOINABLE = {"mpegts", "mpeg"}
_SEAM_S = 10.0
# Every frame of these is painted over the one before, whatever its packet claims.
_PAINTED = {"gif", "apng", "webp_anim"}
_OPENING = 64  # Packets that are enough to find the first frame shown.
_SEEK_FROM_S, _WINDOW_MARGIN_S = 15.0, 2.0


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
    lost_s: NDArray[np.float64]  # A row for each stretch that cannot be read: its first time and its last.
    cut_off: bool
    entry: int | None = None  # For a part of a video, where to seek to for its packet 0.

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
    return _read(path, identity_of(status))


def timeline_around(path: Path, start_s: float, end_s: float) -> Timeline:
    """One that covers a span. Where the file has an index, the rest of it is not read."""
    with open_video(path) as (container, stream):
        part = _read_part(path, container, stream, start_s, end_s) if container.format.name in INDEXED else None
    return part or read_timeline(path)


@lru_cache(maxsize=4)
def _read(path: Path, _identity: tuple[int, ...]) -> Timeline:
    with open_video(path) as (container, stream):
        return _arrange(path, container, stream, *list_packets(path, container, stream))


def _read_part(
    path: Path, container: InputContainer, stream: av.VideoStream, start_s: float, end_s: float
) -> Timeline | None:
    """None if the start of the file or its index is out of the ordinary."""
    opening, _ = list_packets(path, container, stream, most=_OPENING)
    if not opening.is_key[0] or opening.is_hidden[_OPENING // 2 :].any() or (opening.pts == MISSING).any():
        return None
    origin_s, tick_s = _arrange(path, container, stream, opening, False).origin_s, float(stream.time_base)
    entry, until = (
        int((origin_s + time_s) / tick_s) for time_s in (start_s - _WINDOW_MARGIN_S, end_s + _WINDOW_MARGIN_S)
    )
    if start_s < _SEEK_FROM_S:
        with open_video(path) as afresh:
            return _arrange(path, *afresh, *list_packets(path, *afresh, until=until))
    try:
        container.seek(entry, stream=stream)
        # From the keyframe before that one, which may only begin a gradual refresh.
        entry = max(int(list_packets(path, container, stream, most=1)[0].pts[0]) - 1, int(opening.pts[0]))
        container.seek(entry, stream=stream)
        packets, _ = list_packets(path, container, stream, until=until)
    except (av.FFmpegError, InputError):
        return None
    if not packets.is_key[0] or packets.pts[0] * tick_s - origin_s > start_s or (packets.pts == MISSING).any():
        return None
    return replace(_arrange(path, container, stream, packets, False, origin_s), entry=entry)


def _arrange(
    path: Path,
    container: InputContainer,
    stream: av.VideoStream,
    packets: Packets,
    cut_off: bool,
    origin_s: float | None = None,
) -> Timeline:
    kind, reorders = container.format.name, stream.cctx.has_b_frames
    tick_s, frame_s = float(stream.time_base), 1 / float(stream.guessed_rate or 25)
    is_shown = packets.is_hidden == 0
    if (packets.pts == MISSING).any() or (reorders and kind in _UNORDERED):
        time_s = _decoding_clock(packets.dts, tick_s, frame_s)
        if kind in _JOINABLE:
            time_s = _close_seams(time_s, time_s, frame_s)
        if reorders:
            order = _output_order(path)
            slots = np.sort(time_s)[: len(order)]
            is_shown = np.isin(np.arange(len(time_s)), order)
            time_s[order] = slots
    else:
        time_s = packets.pts.astype(np.float64) * tick_s
        if kind in _JOINABLE:
            time_s = _close_seams(time_s, _decoding_clock(packets.dts, tick_s, frame_s), frame_s)

    keys = np.flatnonzero(packets.is_key[:1] if stream.cctx.name in _PAINTED else packets.is_key)
    if len(keys):  # A recording that starts inside a GOP shows nothing until its first keyframe.
        is_shown &= (np.arange(len(time_s)) >= keys[0]) & ((time_s >= time_s[keys[0]]) | (keys[0] == 0))
    shown = np.flatnonzero(is_shown)
    if not len(shown):
        raise InputError(path, "no frame of the video can be decoded")
    shown = shown[np.argsort(time_s[shown], kind="stable")]
    origin_s = float(time_s[shown[0]]) if origin_s is None else origin_s
    time_s = (time_s - origin_s).round(6)
    duration_s = float(time_s[shown[-1]] + (max(packets.ticks[shown[-1]], 0) * tick_s or frame_s))
    check_duration(path, duration_s)
    stamp = np.where(packets.dts == MISSING, packets.pts, packets.dts) if kind in _JOINABLE else packets.pts.copy()
    faulty = np.flatnonzero((packets.is_damaged | packets.follows_loss) & is_shown)
    if kind in _JOINABLE:  # Where segments were joined, a counter jumps just before a keyframe, and nothing is lost.
        faulty = np.setdiff1d(faulty, keys[:, None] - np.arange(3))
    before = np.maximum(faulty - packets.follows_loss[faulty], 0)
    return Timeline(
        path,
        pixels=stream.cctx.width * stream.cctx.height,
        pixel_aspect=float(stream.sample_aspect_ratio or 1),
        duration_s=round(duration_s, 6),
        origin_s=origin_s,
        time_s=time_s,
        shown=shown,
        keys=np.union1d([0], keys),
        stamp=stamp,
        offset=np.where(stamp == MISSING, -1, packets.offset),
        size=packets.size.copy(),
        lost_s=np.sort(np.stack([time_s[before], time_s[faulty]], 1), 1),
        cut_off=cut_off,
    )


def _decoding_clock(dts: NDArray[np.int64], tick_s: float, frame_s: float) -> NDArray[np.float64]:
    """Decoding times. A packet without one comes a frame after the packet before it."""
    index = np.arange(len(dts))
    known = np.maximum.accumulate(np.where(dts == MISSING, 0, index))
    base = np.where(dts[known] == MISSING, 0, dts[known])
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
            order += [frame.pts for frame in decode_packet(stream, packet) or () if frame.pts is not None]
        order += [frame.pts for frame in decode_packet(stream, None) or () if frame.pts is not None]
    return list(dict.fromkeys(order))
