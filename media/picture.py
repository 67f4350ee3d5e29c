"""Turn decoded frames into the pictures that a viewer sees: upright, square pixels, ordinary RGB."""

from dataclasses import dataclass
from typing import cast

import av
import numpy as np
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorPrimaries, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from reelpick.media.tonemap import HDR_TRANSFERS, tone_map

Picture = NDArray[np.uint8]  # Height x width x RGB.

_UNSPECIFIED = 2


@dataclass(frozen=True)
class Orientation:
    """A display matrix, as the quarter turns and reflections that cameras write."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def apply(self, picture: Picture) -> Picture:
        picture = picture.swapaxes(0, 1) if self.transpose else picture
        return picture[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]


def displayed_size(frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int]:
    width, height = max(1, round(frame.width * pixel_aspect)), frame.height
    return (height, width) if Orientation.of(frame).transpose else (width, height)


class Painter:
    """Scales one video's frames to a size. It keeps scaler state, so serves one thread."""

    def __init__(self, width: int, height: int, interpolation: Interpolation = Interpolation.AREA) -> None:
        self._size = (width, height)
        self._interpolation = interpolation
        self._scaler = VideoReformatter()
        self._orientation: Orientation | None = None

    def paint(self, frame: av.VideoFrame) -> Picture:
        orientation = self._orientation = self._orientation or Orientation.of(frame)
        width, height = self._size[::-1] if orientation.transpose else self._size
        is_hdr = frame.color_trc in HDR_TRANSFERS
        # Players take untagged HD video to be BT.709, where FFmpeg would take BT.601.
        untagged_hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        pixels = self._scaler.reformat(
            frame,
            width,
            height,
            "rgb48le" if is_hdr else "rgb24",
            src_colorspace=Colorspace.ITU709 if untagged_hd else None,
            interpolation=self._interpolation | Interpolation.FULL_CHR_H_INT,
            threads=1,
        ).to_ndarray()
        if is_hdr:
            wide_gamut = frame.color_primaries != ColorPrimaries.BT709
            pixels = tone_map(cast("NDArray[np.uint16]", pixels), frame.color_trc, wide_gamut=wide_gamut)
        return np.array(orientation.apply(cast("Picture", pixels)), order="C")
