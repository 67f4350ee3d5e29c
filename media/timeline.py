"""When each packet of a video is shown, read without decoding it."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from reelpick.media.clock import WRAP_S, Seconds, Stretch, as_browsers_time, close_breaks, decoding_clock, unwrap
from reelpick.media.container import (
    INDEXED,
    NoVideoError,
    check_duration,
    decode_packet,
    identity_of,
    open_container,
    open_file,
    open_video,
    read_packets,
    select_sound,
    select_video,
)
from reelpick.media.packets import MISSING, Packets, check_frames, list_packets
from reelpick.media.parts import ByteRange, find_parts
from reelpick.schemas.errors import InputError

# Formats whose timestamps follow decoding order, so say nothing of when a B-frame is shown.
_UNORDERED = {"avi", "asf", "h264", "hevc", "m4v"}
# Formats whose clock may wrap, restart or jump forward. That of FLV may only restart.
_MPEG = {"mpegts", "mpeg"}
# Every frame of these is painted over the one before, whatever its packet claims.
_PAINTED = {"gif", "apng", "webp_anim"}
_OPENING = 64  # Packets that are enough to find the first frame shown.
_SEEK_FROM_S, _WINDOW_MARGIN_S = 15.0, 2.0
_HEARD_WITHIN_S = 2.0  # Of the middle of a gap between frames, for the sound to count as running through it.


class Part(NamedTuple):
    """A recording that is opened as a file of its own. Most files are one."""

    extent: ByteRange | None  # None for the whole file.
    packets: range
    stretches: Sequence[Stretch]
    headers: dict[int, bytes]  # As in `Packets`, counting from this part's first packet.
    has_alpha: bool  # As in `Packets`.


@dataclass(frozen=True)
class Timeline:
    """Arrays have one entry for each packet, in decoding order."""

    path: Path
    pixels: int  # In a frame.
    duration_s: float
    parts: Sequence[Part]
    # Counted from the first frame that a player shows. Frames hidden by an edit list lie outside.
    time_s: NDArray[np.float64]
    # The packets that a player shows, in the order that it shows them.
    shown: NDArray[np.intp]
    # The packets that decoding can start from, in order. Each part's first is one.
    keys: NDArray[np.intp]
    # The clock and the byte offset within a packet's own part, to seek by and to recognise where a seek landed.
    stamp: NDArray[np.int64]
    offset: NDArray[np.int64]
    size: NDArray[np.int64]  # In bytes.
    lost_s: NDArray[np.float64]  # A row for each stretch that cannot be read: its first time and its last.
    cut_off: bool
    entry: int | None = None  # For a window on a video, where to seek to for its packet 0.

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

    def parts_with(self, first: int, last: int) -> Sequence[Part]:
        """The parts that hold some of the packets from `first` to `last`."""
        low, high = (bisect_right(self.parts, packet, key=lambda part: part.packets.start) for packet in (first, last))
        return self.parts[low - 1 : high]

    def key_for(self, packet: int) -> int:
        """The keyframe to decode a packet from. An open GOP's leading frames need the one before."""
        at = int(np.searchsorted(self.keys, packet, "right")) - 1
        leading = at > 0 and self.time_s[packet] < self.time_s[self.keys[at]]
        return int(self.keys[at - leading])


def read_timeline(path: Path) -> Timeline:
    return _read(path, _identity(path))


def timeline_around(path: Path, start_s: float, end_s: float) -> Timeline:
    """One that covers a span. Where the file has an index, the rest of it is not read."""
    with open_container(path) as container:
        kind, window = container.format.name, None
        if kind in INDEXED and len(_extents(path, _identity(path), kind)) == 1:
            window = _read_window(path, container, select_video(path, container), start_s, end_s)
    return window or read_timeline(path)


def _identity(path: Path) -> tuple[int, ...]:
    with open_file(path):
        return identity_of(path.stat())


@lru_cache(maxsize=4)
def _extents(path: Path, _identity: tuple[int, ...], kind: str) -> list[ByteRange]:
    with open_file(path) as file:
        return find_parts(file, kind)


@lru_cache(maxsize=4)
def _read(path: Path, identity: tuple[int, ...]) -> Timeline:
    with open_container(path) as container:
        extents = _extents(path, identity, container.format.name)
        if len(extents) == 1:
            stream = select_video(path, container)
            return _arrange(path, container, stream, list_packets(path, container, stream))
    timelines, refusals, frames = [], [], 0
    for extent in extents:
        try:
            with open_video(path, extent) as opened:
                timelines.append(_arrange(path, *opened, list_packets(path, *opened), extent=extent))
        except NoVideoError as error:
            refusals.append(error)
        else:
            check_frames(path, frames := frames + len(timelines[-1].time_s))
    if not timelines:
        raise refusals[0]
    return _join(timelines)


def _join(timelines: Sequence[Timeline]) -> Timeline:
    """One timeline that plays those of a file's parts one after the other."""
    starts_s = np.cumsum([0, *(each.duration_s for each in timelines)]).round(6).tolist()
    firsts = np.cumsum([0, *(len(each.time_s) for each in timelines)]).tolist()
    placed = list(zip(timelines, firsts, starts_s, strict=False))
    check_duration(timelines[0].path, starts_s[-1])
    return Timeline(
        timelines[0].path,
        pixels=max(each.pixels for each in timelines),
        duration_s=starts_s[-1],
        parts=[
            part._replace(
                packets=range(first, first + len(part.packets)),
                stretches=[stretch.moved(first, start_s) for stretch in part.stretches],
            )
            for each, first, start_s in placed
            for part in each.parts
        ],
        time_s=np.concatenate([each.time_s + start_s for each, _, start_s in placed]).round(6),
        shown=np.concatenate([each.shown + first for each, first, _ in placed]),
        keys=np.concatenate([each.keys + first for each, first, _ in placed]),
        stamp=np.concatenate([each.stamp for each in timelines]),
        offset=np.concatenate([each.offset for each in timelines]),
        size=np.concatenate([each.size for each in timelines]),
        lost_s=np.concatenate([each.lost_s + start_s for each, _, start_s in placed]),
        cut_off=timelines[-1].cut_off,
    )


def _read_window(
    path: Path, container: InputContainer, stream: av.VideoStream, start_s: float, end_s: float
) -> Timeline | None:
    """None if the start of the file or its index is out of the ordinary."""
    opening = list_packets(path, container, stream, most=_OPENING)
    if not opening.is_key[0] or opening.is_hidden[_OPENING // 2 :].any() or (opening.pts == MISSING).any():
        return None
    origin_s = -_arrange(path, container, stream, opening).parts[0].stretches[0].shift_s
    tick_s = float(stream.time_base)
    entry, until = (
        int((origin_s + time_s) / tick_s) for time_s in (start_s - _WINDOW_MARGIN_S, end_s + _WINDOW_MARGIN_S)
    )
    if start_s < _SEEK_FROM_S:
        with open_video(path) as afresh:
            return _arrange(path, *afresh, list_packets(path, *afresh, until=until))
    try:
        container.seek(entry, stream=stream)
        # From the keyframe before that one, which may only begin a gradual refresh.
        landing = list_packets(path, container, stream, most=1)
        entry = max(int(landing.pts[0]) - 1, int(opening.pts[0]))
        container.seek(entry, stream=stream)
        packets = list_packets(path, container, stream, until=until)
    except (av.FFmpegError, InputError):
        return None
    if not packets.is_key[0] or packets.pts[0] * tick_s - origin_s > start_s or (packets.pts == MISSING).any():
        return None
    if opening.headers or landing.headers:  # A new header is given only once, so `packets` may lack it.
        return None
    return replace(_arrange(path, container, stream, packets, origin_s=origin_s), entry=entry)


def _arrange(
    path: Path,
    container: InputContainer,
    stream: av.VideoStream,
    packets: Packets,
    *,
    extent: ByteRange | None = None,
    origin_s: float | None = None,
) -> Timeline:
    """The timeline of one part. `origin_s` is time 0 on its own clock, which is otherwise its first frame's."""
    kind, reorders = container.format.name, stream.cctx.has_b_frames
    tick_s, frame_s = float(stream.time_base), 1 / float(stream.guessed_rate or 25)
    is_shown, lengths_s = packets.is_hidden == 0, packets.ticks.clip(0) * tick_s
    has_times = not (packets.pts == MISSING).any() and not (reorders and kind in _UNORDERED)
    decoding_s = decoding_clock(packets.dts, tick_s, frame_s)
    time_s, stretches = packets.pts.astype(np.float64) * tick_s if has_times else decoding_s, None
    if kind in _PAINTED:
        lengths_s = as_browsers_time(lengths_s)
        time_s = lengths_s.cumsum() - lengths_s
    elif kind in _MPEG:
        time_s, stretches = close_breaks(*unwrap(time_s, decoding_s), frame_s, _is_heard(path, extent, packets))
    elif kind == "flv":
        time_s, stretches = close_breaks(time_s, decoding_s, frame_s, lambda _packets, _time_s: True)
    if reorders and not has_times:
        order = _output_order(path, extent)
        slots = np.sort(time_s)[: len(order)]
        is_shown = np.isin(np.arange(len(time_s)), order)
        time_s[order] = slots

    keys = np.flatnonzero(packets.is_key[:1] if stream.cctx.name in _PAINTED else packets.is_key)
    if len(keys):  # A recording that starts inside a GOP shows nothing until its first keyframe.
        is_shown &= (np.arange(len(time_s)) >= keys[0]) & ((time_s >= time_s[keys[0]]) | (keys[0] == 0))
    shown = np.flatnonzero(is_shown)
    if not len(shown):
        raise NoVideoError(path, "no frame of the video can be decoded")
    shown = shown[np.argsort(time_s[shown], kind="stable")]
    origin_s = float(time_s[shown[0]]) if origin_s is None else origin_s
    time_s = (time_s - origin_s).round(6)
    duration_s = float(time_s[shown[-1]] + (lengths_s[shown[-1]] or frame_s))
    check_duration(path, duration_s)
    stretches = [each.moved(0, -origin_s) for each in stretches or [Stretch(0, origin_s, origin_s + duration_s, 0)]]
    stamp = np.where(packets.dts == MISSING, packets.pts, packets.dts) if kind in _MPEG else packets.pts.copy()
    faulty = np.flatnonzero((packets.is_damaged | packets.follows_loss) & is_shown)
    if kind in _MPEG:  # Where segments were joined, a counter jumps just before a keyframe, and nothing is lost.
        faulty = np.setdiff1d(faulty, keys[:, None] - np.arange(3))
    before = np.maximum(faulty - packets.follows_loss[faulty], 0)
    return Timeline(
        path,
        pixels=stream.cctx.width * stream.cctx.height,
        duration_s=round(duration_s, 6),
        parts=[Part(extent, range(len(time_s)), stretches, packets.headers, packets.has_alpha)],
        time_s=time_s,
        shown=shown,
        keys=np.union1d([0], keys),
        stamp=stamp,
        offset=np.where(stamp == MISSING, -1, packets.offset),
        size=packets.size.copy(),
        lost_s=np.sort(np.stack([time_s[before], time_s[faulty]], 1), 1),
        cut_off=packets.cut_off,
    )


def _is_heard(path: Path, extent: ByteRange | None, packets: Packets) -> Callable[[NDArray[np.intp], float], bool]:
    """Makes a test of whether there is sound at a time, among the bytes of some packets of video.

    If so, a gap between frames there is a pause in the picture alone. The sound is read only once that is asked.
    """

    @cache
    def sound() -> tuple[Seconds, Seconds]:
        with open_container(path, extent) as container:
            stream = select_sound(container)
            placed = (each for each in (read_packets(container, stream) if stream else ()) if each.pos and each.pts)
            rows = np.fromiter(((each.pos, (each.pts or 0) * each.time_base) for each in placed), (np.float64, 2))
        return rows[:, 0], rows[:, 1]

    def is_heard(among: NDArray[np.intp], time_s: float) -> bool:
        offsets, times_s = sound()
        low, high = np.searchsorted(offsets, [packets.offset[among[0]], packets.offset[among].max()])
        return bool(((times_s[low:high] - time_s + _HEARD_WITHIN_S) % WRAP_S < 2 * _HEARD_WITHIN_S).any())

    return is_heard


def _output_order(path: Path, extent: ByteRange | None) -> list[int]:
    """The packets in the order that they are shown, which only a decoder can tell for some formats."""
    order: list[int] = []
    with open_video(path, extent) as (container, stream):
        stream.cctx.thread_type = "AUTO"
        for index, packet in enumerate(read_packets(container, stream)):
            packet.pts = index
            order += [frame.pts for frame in decode_packet(stream.cctx, packet) or () if frame.pts is not None]
        order += [frame.pts for frame in decode_packet(stream.cctx, None) or () if frame.pts is not None]
    return list(dict.fromkeys(order))
