"""Decode chosen stretches of a video, addressed by packet number."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from itertools import chain, islice

import av
import numpy as np

from reelpick.media.container import decode_packet, open_video, read_packets
from reelpick.media.timeline import Timeline
from reelpick.media.vp9 import without_deblocking
from reelpick.schemas.limits import MAX_PIXELS

# Reading past this many packets costs less than a seek.
_SEEK_PACKETS = 200


class Reader:
    """One open file and its decoder, for one thread. Frames carry their packet's number as `pts`."""

    def __init__(
        self,
        timeline: Timeline,
        *,
        threads: int = 0,
        deblock: bool = True,
        gpu: int | None = None,
        strict: bool = False,
    ) -> None:
        """A `strict` one is for finding damage, and may give up frames that could be shown."""
        self.damaged: set[int] = set()  # Packets that the decoder has found fault with.
        self._timeline = timeline
        self._gpu, self._strict = gpu, strict
        self._threads = threads
        self._deblock = deblock
        self._seeks = True
        self._stack = ExitStack()
        self._rewind()

    def close(self) -> None:
        self._stack.close()

    def decode(self, key: int, last: int, wanted: Collection[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        """The wanted frames of packets `key` to `last`, in the order that they are shown.

        An unwanted frame is decoded only if others refer to it.
        """
        self._go_to(key)
        decoder = self._stream.cctx
        if decoder.is_open:
            decoder.flush_buffers()
        for packet in chain(islice(self._packets, last - key + 1), [None]):
            if packet is not None:
                if not self._deblock and decoder.name == "vp9":
                    packet = av.Packet(without_deblocking(bytes(packet)))
                packet.pts = self._next
                # dav1d reads this once, as it opens, and would go on to skip wanted frames.
                if decoder.name != "libdav1d":
                    decoder.skip_frame = "DEFAULT" if self._next in wanted else "NONREF"
                self._next += 1
            if (frames := decode_packet(self._stream, packet)) is None:
                self.damaged.add(self._next - 1)
            for frame in frames or ():
                if frame.pts is not None and frame.is_corrupt:
                    self.damaged.add(frame.pts)
                if frame.pts is not None and frame.pts in wanted:
                    yield frame.pts, frame

    def _rewind(self) -> None:
        self._stack.close()
        self._container, self._stream = self._stack.enter_context(open_video(self._timeline.path, self._gpu))
        self._stream.cctx.thread_type = "AUTO"
        self._stream.cctx.thread_count = self._threads
        self._stream.cctx.options["max_pixels"] = str(2 * MAX_PIXELS)  # A stream may grow midway. It counts padding.
        if self._strict and self._stream.cctx.name == "hevc":  # It would otherwise not mention an error.
            self._stream.cctx.options["err_detect"] = "explode"
        if not self._deblock:
            self._stream.cctx.options["skip_loop_filter"] = "all"
        if self._timeline.entry is not None:
            self._container.seek(self._timeline.entry, stream=self._stream)
        self._packets = read_packets(self._container, self._stream)
        self._next = 0

    def _go_to(self, packet: int) -> None:
        gap = packet - self._next
        if gap < 0 or (gap > _SEEK_PACKETS and self._seeks):
            self._seeks = self._seek(packet)  # Where that fails once, reading on beats starting again each time.
            if not self._seeks:
                self._rewind()
        for _ in islice(self._packets, packet - self._next):
            pass
        self._next = packet

    def _seek(self, packet: int) -> bool:
        """Land on a known packet at or before this one. Not every format can."""
        stamp, offset = self._timeline.stamp, self._timeline.offset
        if offset[packet] < 0:
            return False
        try:
            self._container.seek(int(stamp[packet]), stream=self._stream)
        except av.FFmpegError:
            return False
        packets = read_packets(self._container, self._stream)
        first = next(packets, None)
        if first is None:
            return False
        matches = np.flatnonzero((offset == first.pos) & (self._timeline.size == first.size))
        if len(matches) != 1 or matches[0] > packet:
            return False
        self._packets, self._next = chain([first], packets), int(matches[0])
        return True


def frames_between(reader: Reader, timeline: Timeline, packets: Collection[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames that lie close together, even in a stream whose keyframes only begin a gradual refresh."""
    first, last, wanted = min(packets, key=timeline.time_s.__getitem__), max(packets), set(packets)
    key = timeline.key_for(first)
    frames = reader.decode(key, last, wanted)
    head = next(frames, None)
    if key > 0 and (head is None or head[0] != first):
        yield from reader.decode(timeline.key_for(key - 1), last, wanted)
    elif head is not None:
        yield from chain([head], frames)
