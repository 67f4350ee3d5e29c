"""Decode chosen stretches of a video, addressed by packet number."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from itertools import chain, islice

import av
import numpy as np
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.sidedata.sidedata import Type as SideData

from reelpick.media.container import decode_packet, open_video, read_packets
from reelpick.media.picture import Frame, Orientation
from reelpick.media.timeline import Part, Timeline
from reelpick.media.vp9 import without_deblocking
from reelpick.schemas.limits import MAX_PIXELS

# Reading past this many packets costs less than a seek.
_SEEK_PACKETS = 200
# WebM keeps transparency beside each packet, where FFmpeg's own decoders do not look.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class Reader:
    """One open file and its decoder, for one thread."""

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
        self._part: Part | None = None  # The one that is open.

    def close(self) -> None:
        self._stack.close()

    def decode(self, key: int, last: int, wanted: Collection[int]) -> Iterator[tuple[int, Frame]]:
        """The wanted frames of packets `key` to `last`, each with its packet, in the order that they are shown.

        An unwanted frame is decoded only if others refer to it.
        """
        for part in self._timeline.parts_with(key, last):
            self._go_to(part, max(key, part.packets.start))
            shape = None
            for pixels in self._decode_on(part, min(last, part.packets[-1]), wanted):
                if shape is None or pixels.key_frame:  # A stream states its shape only where decoding can start.
                    shape = self._orientation(pixels), self._pixel_aspect()
                if pixels.pts is not None and pixels.is_corrupt:
                    self.damaged.add(pixels.pts)
                if pixels.pts is not None and pixels.pts in wanted:
                    yield pixels.pts, Frame(pixels, *shape)

    def _decode_on(self, part: Part, last: int, wanted: Collection[int]) -> Iterator[av.VideoFrame]:
        """From the next packet to `last`, starting afresh. Frames carry their packet's number as `pts`."""
        decoder, first = self._decoder, self._next
        if decoder.is_open:
            decoder.flush_buffers()
        for packet in chain(islice(self._packets, last - first + 1), [None]):
            if packet is not None:
                if not self._deblock and decoder.name == "vp9":
                    packet = av.Packet(without_deblocking(bytes(packet)))
                if self._next == first and part.headers:  # The packet that brought it may have been passed over.
                    _give_header(packet, part.headers[max(at for at in part.headers if part.packets[at] <= first)])
                packet.pts = self._next
                # dav1d reads this once, as it opens, and would go on to skip wanted frames.
                if decoder.name != "libdav1d":
                    decoder.skip_frame = "DEFAULT" if self._next in wanted else "NONREF"
                self._next += 1
            if (frames := decode_packet(decoder, packet)) is None:
                self.damaged.add(self._next - 1)
            yield from frames or ()

    def _orientation(self, pixels: av.VideoFrame) -> Orientation:
        """The frame's own, or else the container's, of which a decoder for alpha knows nothing."""
        own = pixels.side_data.get(SideData.DISPLAYMATRIX)
        matrix = self._stream.cctx.coded_side_data.get("display_matrix") if own is None else bytes(own)
        return Orientation.of(matrix) if matrix else Orientation()

    def _pixel_aspect(self) -> float:
        """The container's word holds until the stream itself states another than it started with."""
        stated = float(self._decoder.sample_aspect_ratio or 1)
        return float(self._stream.sample_aspect_ratio or 1) if stated in self._opening_aspects else stated

    def _open(self, part: Part) -> None:
        self._stack.close()
        self._container, stream = self._stack.enter_context(open_video(self._timeline.path, part.extent, self._gpu))
        self._part, self._stream = part, stream
        needs_other_decoder = part.has_alpha and stream.cctx.name in _ALPHA_DECODERS
        self._decoder = _alpha_decoder(stream) if needs_other_decoder else stream.cctx
        self._opening_aspects = {float(each.sample_aspect_ratio or 1) for each in (stream.cctx, self._decoder)}
        self._decoder.thread_type = "AUTO"
        self._decoder.thread_count = self._threads
        self._decoder.options["max_pixels"] = str(2 * MAX_PIXELS)  # A stream may grow midway. It counts padding.
        if self._strict and self._decoder.name == "hevc":  # It would otherwise not mention an error.
            self._decoder.options["err_detect"] = "explode"
        if not self._deblock:
            self._decoder.options["skip_loop_filter"] = "all"
        if self._timeline.entry is not None:
            self._container.seek(self._timeline.entry, stream=stream)
        self._packets = read_packets(self._container, stream)
        self._next = part.packets.start

    def _go_to(self, part: Part, packet: int) -> None:
        if part is not self._part:
            self._open(part)
        gap = packet - self._next
        if gap < 0 or (gap > _SEEK_PACKETS and self._seeks):
            # Where that fails once, reading on beats starting again each time.
            self._seeks = self._seek(part, packet)
            if not self._seeks:
                self._open(part)
        for _ in islice(self._packets, packet - self._next):
            pass
        self._next = packet

    def _seek(self, part: Part, packet: int) -> bool:
        """Land on a known packet at or before this one. Not every format can."""
        timeline, own = self._timeline, slice(part.packets.start, part.packets.stop)
        if timeline.offset[packet] < 0:
            return False
        try:
            self._container.seek(int(timeline.stamp[packet]), stream=self._stream)
        except av.FFmpegError:
            return False
        packets = read_packets(self._container, self._stream)
        first = next(packets, None)
        if first is None:
            return False
        matches = own.start + np.flatnonzero((timeline.offset[own] == first.pos) & (timeline.size[own] == first.size))
        if len(matches) != 1 or matches[0] > packet:
            return False
        self._packets, self._next = chain([first], packets), int(matches[0])
        return True


def _alpha_decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(_ALPHA_DECODERS[stream.cctx.name], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.color_primaries, decoder.color_trc = stream.cctx.color_primaries, stream.cctx.color_trc
    return decoder


def _give_header(packet: av.Packet, header: bytes) -> None:
    side_data = PacketSideData(packet_sidedata_type_from_literal("new_extradata"), len(header))  # type: ignore[call-arg]
    side_data.update(header)
    packet.set_sidedata(side_data)


def frames_between(reader: Reader, timeline: Timeline, packets: Collection[int]) -> Iterator[tuple[int, Frame]]:
    """Frames that lie close together, even in a stream whose keyframes only begin a gradual refresh."""
    first, last, wanted = min(packets, key=timeline.time_s.__getitem__), max(packets), set(packets)
    key = timeline.key_for(first)
    frames = reader.decode(key, last, wanted)
    head = next(frames, None)
    if key > 0 and (head is None or head[0] != first):
        yield from reader.decode(timeline.key_for(key - 1), last, wanted)
    elif head is not None:
        yield from chain([head], frames)
