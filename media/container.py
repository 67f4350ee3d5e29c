"""Open a file as video, so that it cannot make FFmpeg read anything but itself."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Discard, Disposition

from reelpick.media.isolation import PULSE
from reelpick.schemas.errors import InputError
from reelpick.schemas.limits import MAX_DURATION_S, MAX_FILE_BYTES, MAX_PIXELS

# Self-contained formats only. Playlists (HLS, DASH, concat) name other files, and are left out.
_FORMATS = (
    "mov,matroska,mpegts,mpeg,avi,flv,asf,ogg,mxf,nut,rm,dv,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,gif,apng,webp_anim"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
_MOST_BAD_READS = 100  # In a row, before the rest of a file is given up.
# Formats with an index and a stated length, both of which can be relied on.
INDEXED = {"mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"}


def open_file(path: Path) -> BinaryIO:
    """Open a regular, non-empty file. The object has no name, so an extension misleads nobody."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(path, "is a folder, not a file" if path.is_dir() else "is not a regular file")
        if status.st_size == 0:
            raise InputError(path, "the file is empty")
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(path, f"the file is past the limit of {MAX_FILE_BYTES // 2**30} GiB")
        return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")
    except OSError as error:
        raise InputError(path, str(error.strerror).lower()) from error


def identity_of(status: os.stat_result) -> tuple[int, ...]:
    """It changes when the file is replaced or written to."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def open_video(path: Path, gpu: int | None = None) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container, and the video stream that a player would show. With a `gpu`, its NVDEC decodes it."""
    hardware = (
        None if gpu is None else HWAccel("cuda", str(gpu), allow_software_fallback=False, options={"primary_ctx": "1"})
    )
    with ExitStack() as stack:
        file = stack.enter_context(open_file(path))
        try:
            container = stack.enter_context(av.open(file, "r", container_options=_OPTIONS, hwaccel=hardware))
        except (av.FFmpegError, OSError) as error:
            raise InputError(path, _why_not(file)) from error
        stream = _main_stream(path, container)
        for other in container.streams:
            if other.index != stream.index:
                other.discard = Discard.all
        try:
            yield container, stream
        except av.FFmpegError as error:
            raise unreadable(path, error) from error


def check_header(path: Path) -> None:
    """Refuse what the start of a file shows to be no video, or past a limit."""
    with open_video(path):
        pass


def check_duration(path: Path, duration_s: float) -> None:
    if duration_s > MAX_DURATION_S:
        raise InputError(path, f"{duration_s:,.0f} s is past the limit of {MAX_DURATION_S // 3600} hours")


def unreadable(path: Path, error: av.FFmpegError) -> InputError:
    return InputError(path, f"the video cannot be read: {str(error.strerror).lower()}")


def read_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Packets in decoding order, past what cannot be read and as far as the file goes."""
    bad_reads = 0
    while bad_reads < _MOST_BAD_READS:
        try:
            for packet in container.demux(stream):
                PULSE.set()
                if packet.size:
                    bad_reads = 0
                    yield packet
            return
        except av.EOFError:
            return
        except av.InvalidDataError:
            bad_reads += 1


def decode_packet(stream: av.VideoStream, packet: av.Packet | None) -> list[av.VideoFrame] | None:
    """The frames that a packet releases, or None for a damaged one, after which decoding can go on."""
    try:
        return stream.cctx.decode(packet)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return None


def _why_not(file: BinaryIO) -> str:
    file.seek(4)
    if file.read(4) == b"ftyp":
        return "an MP4 or MOV file with no readable index, as when an upload or a recording is cut off"
    return "not a video, or too damaged to open"


def _main_stream(path: Path, container: InputContainer) -> av.VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & _STILLS]
    if not streams:
        raise InputError(path, "the file has no video stream")
    streams = [stream for stream in streams if stream.cctx is not None]
    if not streams:
        raise InputError(path, "the video's codec is not supported")
    # A one-frame track is a poster, whatever its flags.
    stream = max(streams, key=lambda s: (s.frames != 1, bool(s.disposition & Disposition.default), s.cctx.width))
    width, height = stream.cctx.width, stream.cctx.height
    if width * height > MAX_PIXELS:
        raise InputError(path, f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels a frame")
    if container.format.name in INDEXED and stream.duration and stream.frames:
        check_duration(path, stream.duration * float(stream.time_base))
    return stream
