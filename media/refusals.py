"""Say why a file cannot be used as video, in words that name the real cause."""

import os
import re
import stat
from pathlib import Path

_STILL = "a still image, not a video"
_SOUND = "the file has no video stream, only sound"
# What files that are mistaken for video start with.
_SIGNATURES = {
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\x00|MM\x00\*|BM....\x00{4}|....ftyp(heic|heix|mif1|avif)": _STILL,
    rb"....ftyp": "an MP4 or MOV file with no readable index, as when an upload or a recording is cut off",
    rb"ID3|fLaC|RIFF....WAVE|FORM....AIF|caff|#!AMR|\xff[\xf1\xf2\xf3\xf9\xfa\xfb]": _SOUND,
    rb"#EXTM3U|ffconcat|(<\?xml[^>]*>\s*)?<MPD": "a playlist that names other files, not a video",
    rb"\s*<(?i:!doctype html|html)": "a web page, not a video",
    rb"version https://git-lfs": "a Git LFS pointer, not a video (`git lfs pull` fetches the file itself)",
    rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!": "an archive, not a video",
}
SIGNATURE_BYTES = 256


def why_not_video(start: bytes) -> str:
    """From the first `SIGNATURE_BYTES` of a file that no demuxer opens."""
    start = start.removeprefix(b"\xef\xbb\xbf")
    causes = (cause for signature, cause in _SIGNATURES.items() if re.match(signature, start, re.DOTALL))
    return next(causes, "not a video, or too damaged to open")


def why_not_file(mode: int) -> str:
    """From the mode of something other than a regular file."""
    if stat.S_ISDIR(mode):
        return "is a folder, not a file"
    return f"is {'a pipe' if stat.S_ISFIFO(mode) else 'a device or a socket'}, not a regular file"


def why_not_opened(path: Path, error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and os.path.islink(path):
        return f"is a broken link to {os.readlink(path)!r}"
    return str(error.strerror).lower()
