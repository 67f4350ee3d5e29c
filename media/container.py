"""Open a file as video, so that it cannot make FFmpeg read anything but itself."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from reelpick.schemas.errors import InputError
from reelpick.schemas.limits import MAX_PIXELS

# Self-contained formats only. Playlists (HLS, DASH, concat) name other files, and are left out.
_FORMATS = (
    "mov,matroska,mpegts,mpeg,avi,flv,asf,ogg,mxf,nut,rm,dv,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,gif,apng,webp_anim"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails


def open_file(path: Path) -> BinaryIO:
    """Open a regular, non-empty file. The object has no name, so an extension misleads nobody."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(path, "is a folder, not a file" if path.is_dir() else "is not a regular file")
        if status.st_size == 0:
            raise InputError(path, "the file is empty")
        return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")
    except OSError as error:
        raise InputError(path, str(error.strerror).lower()) from error


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container, and the video stream that a player would show."""
    with ExitStack() as stack:
        file = stack.enter_context(open_file(path))
        try:
            container = stack.enter_context(av.open(file, "r", container_options=_OPTIONS))
        except (av.FFmpegError, OSError) as error:
            raise InputError(path, "not a video, or too damaged to open") from error
        stream = _main_stream(path, container)
        for other in container.streams:
            if other.index != stream.index:
                other.discard = Discard.all
        try:
            yield container, stream
        except av.FFmpegError as error:
            raise unreadable(path, error) from error


def unreadable(path: Path, error: av.FFmpegError) -> InputError:
    return InputError(path, f"the video cannot be read: {str(error.strerror).lower()}")


def read_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Packets in decoding order, as far as the file can be read: a cut-off upload ends early."""
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except (av.InvalidDataError, av.EOFError):
        return


def decode_packet(stream: av.VideoStream, packet: av.Packet | None) -> list[av.VideoFrame]:
    """The frames that a packet releases. A damaged one releases none, and decoding goes on."""
    try:
        return stream.cctx.decode(packet)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return []


def _main_stream(path: Path, container: InputContainer) -> av.VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & _STILLS]
    if not streams:
        raise InputError(path, "the file has no video stream")
    streams = [stream for stream in streams if stream.cctx is not None]
    if not streams:
        raise InputError(path, "the video's codec is not supported")
    stream = max(streams, key=lambda s: (bool(s.disposition & Disposition.default), s.cctx.width))
    width, height = stream.cctx.width, stream.cctx.height
    if width * height > MAX_PIXELS:
        raise InputError(path, f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels a frame")
    return stream
