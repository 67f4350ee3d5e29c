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
from reelpick.media.parts import ByteRange, FileWindow
from reelpick.media.refusals import SIGNATURE_BYTES, why_not_file, why_not_opened, why_not_video
from reelpick.schemas.errors import InputError
from reelpick.schemas.limits import MAX_DURATION_S, MAX_FILE_BYTES, MAX_PIXELS

# Self-contained formats only. Playlists (HLS, DASH, concat) name other files, and are left out.
_FORMATS = (
    "mov,matroska,mpegts,mpeg,avi,flv,asf,ogg,mxf,nut,rm,dv,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,gif,apng,webp_anim"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# For a frame that states no delay. The demuxers of GIF and WebP already do as browsers do.
_APNG_OPTIONS, _PNG = {"default_fps": "10"}, b"\x89PNG"
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
_MOST_BAD_READS = 100  # In a row, before the rest of a file is given up.
# Formats with an index and a stated length, both of which can be relied on.
INDEXED = {"mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"}


class NoVideoError(InputError):
    """These bytes hold no pictures. As one part of a joined file, they are passed over."""


def open_file(path: Path) -> BinaryIO:
    """Open a regular, non-empty file. The object has no name, so an extension misleads nobody."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(path, why_not_file(status.st_mode))
        if status.st_size == 0:
            raise InputError(path, "the file is empty")
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(path, f"the file is past the limit of {MAX_FILE_BYTES // 2**30} GiB")
        return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")
    except OSError as error:
        raise InputError(path, why_not_opened(path, error)) from error


def identity_of(status: os.stat_result) -> tuple[int, ...]:
    """It changes when the file is replaced or written to."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def open_container(path: Path, extent: ByteRange | None = None, gpu: int | None = None) -> Iterator[InputContainer]:
    """The whole file, or the part of it in `extent`. With a `gpu`, its NVDEC decodes the video."""
    hardware = (
        None if gpu is None else HWAccel("cuda", str(gpu), allow_software_fallback=False, options={"primary_ctx": "1"})
    )
    with ExitStack() as stack:
        file = stack.enter_context(open_file(path))
        source = file if extent is None else FileWindow(file, extent)
        start = source.read(SIGNATURE_BYTES)
        source.seek(0)
        options = _OPTIONS | (_APNG_OPTIONS if start.startswith(_PNG) else {})
        try:
            container = stack.enter_context(av.open(source, "r", container_options=options, hwaccel=hardware))
        except (av.FFmpegError, OSError) as error:
            raise NoVideoError(path, why_not_video(start)) from error
        try:
            yield container
        except av.FFmpegError as error:
            raise unreadable(path, error) from error


@contextmanager
def open_video(
    path: Path, extent: ByteRange | None = None, gpu: int | None = None
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """As `open_container`, with the video stream that a player would show."""
    with open_container(path, extent, gpu) as container:
        yield container, select_video(path, container)


def check_header(path: Path) -> None:
    """Refuse what the start of a file shows to be no video, or past a limit."""
    with open_video(path):
        pass


def check_duration(path: Path, duration_s: float) -> None:
    if duration_s > MAX_DURATION_S:
        raise InputError(path, f"{duration_s:,.0f} s is past the limit of {MAX_DURATION_S // 3600} hours")


def unreadable(path: Path, error: av.FFmpegError) -> InputError:
    return InputError(path, f"the video cannot be read: {str(error.strerror).lower()}")


def read_packets(container: InputContainer, stream: av.stream.Stream) -> Iterator[av.Packet]:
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


def decode_packet(decoder: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame] | None:
    """The frames that a packet releases, or None for a damaged one, after which decoding can go on."""
    try:
        return decoder.decode(packet)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return None


def select_sound(container: InputContainer) -> av.AudioStream | None:
    """The sound that a player would play, if there is any. The container then reads no other stream."""
    usable = [stream for stream in container.streams.audio if stream.cctx is not None]
    stream = max(usable, key=lambda each: bool(each.disposition & Disposition.default), default=None)
    if stream is not None:
        _read_only(container, stream)
    return stream


def select_video(path: Path, container: InputContainer) -> av.VideoStream:
    """The video that a player would show. The container then reads no other stream."""
    streams = [stream for stream in container.streams.video if not stream.disposition & _STILLS]
    if not streams:
        raise NoVideoError(path, "the file has no video stream")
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
    _read_only(container, stream)
    return stream


def _read_only(container: InputContainer, stream: av.stream.Stream) -> None:
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all
