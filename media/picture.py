"""Turn decoded frames into the pictures that a viewer sees: upright, square pixels, ordinary RGB."""

from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type as SideData
from av.video.frame import PictureType
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from reelpick.media.tonemap import HDR_TRANSFERS, tone_map

Picture = NDArray[np.uint8]  # Height x width x RGB.

_SHRINKING = Interpolation.AREA | Interpolation.FULL_CHR_H_INT
_BACKDROP = 128  # Behind what is transparent. Both dark and light drawings show on it.
_UNSPECIFIED, _BT601 = 2, (5, 6)  # Codes for a matrix.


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

    def __init__(self, width: int, height: int, interpolation: int = _SHRINKING) -> None:
        self._size = (width, height)
        self._interpolation = interpolation
        self._scaler, self._converter = VideoReformatter(), VideoReformatter()
        self._orientation: Orientation | None = None
        self._fields: tuple[object, Graph] | None = None

    def paint(self, frame: av.VideoFrame) -> Picture:
        orientation = self._upright(frame)
        if frame.color_trc in HDR_TRANSFERS:
            light = cast("NDArray[np.uint16]", self._scale(frame, "rgb48le").to_ndarray())
            pixels = tone_map(light, frame.color_trc, wide_gamut=frame.color_primaries != ColorPrimaries.BT709)
        else:
            pixels = cast("Picture", self._scale(_opaque(frame), "rgb24").to_ndarray())
        return np.array(orientation.apply(pixels), order="C")

    def paint_yuv(self, frame: av.VideoFrame, matrix: Colorspace | None) -> av.VideoFrame:
        """The same picture for an encoder, at an even size. With no `matrix`, it keeps its own where that is usual."""
        matrix = matrix or (Colorspace.ITU601 if _matrix_of(frame) in _BT601 else Colorspace.ITU709)
        if frame.color_trc in HDR_TRANSFERS or _has_alpha(frame):
            rgb = av.VideoFrame.from_numpy_buffer(self.paint(frame), "rgb24")
            small = self._converter.reformat(
                rgb, format="yuv420p", dst_colorspace=matrix, dst_color_range=ColorRange.MPEG, threads=1
            )
        elif (orientation := self._upright(frame)) == Orientation():
            small = self._scale(frame, "yuv420p", matrix)
        else:
            small = _turned(self._scale(frame, "yuv420p", matrix), orientation)
        small.colorspace, small.pict_type = matrix, PictureType.NONE  # Or an encoder repeats the source's frame types.
        return small

    def _upright(self, frame: av.VideoFrame) -> Orientation:
        self._orientation = self._orientation or Orientation.of(frame)
        return self._orientation

    def _scale(self, frame: av.VideoFrame, format: str, matrix: Colorspace | None = None) -> av.VideoFrame:
        width, height = self._size[::-1] if self._upright(frame).transpose else self._size
        return self._scaler.reformat(
            self._one_field(frame) if frame.interlaced_frame else frame,
            width,
            height,
            format,
            src_colorspace=_matrix_of(frame) if frame.colorspace == _UNSPECIFIED else None,
            dst_colorspace=matrix,
            dst_color_range=None if matrix is None else ColorRange.MPEG,
            interpolation=self._interpolation,
            threads=1,
        )

    def _one_field(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The two fields of an interlaced frame are two moments, which together show as combs or ghosts."""
        shape = (frame.width, frame.height, frame.format.name)
        if self._fields is None or self._fields[0] != shape:
            graph = Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
            self._fields = shape, graph
        self._fields[1].vpush(frame)
        return self._fields[1].vpull()


def _matrix_of(frame: av.VideoFrame) -> int:
    """Players take untagged HD video to be BT.709, where FFmpeg would take BT.601."""
    if frame.colorspace != _UNSPECIFIED:
        return frame.colorspace
    return Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601


def _turned(frame: av.VideoFrame, orientation: Orientation) -> av.VideoFrame:
    luma, chroma = np.split(cast("Picture", frame.to_ndarray()), [frame.height])
    planes = [orientation.apply(plane) for plane in (luma, *chroma.reshape(2, frame.height // 2, frame.width // 2))]
    packed = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, planes[0].shape[1])
    return av.VideoFrame.from_ndarray(packed, "yuv420p")


def _has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


def _opaque(frame: av.VideoFrame) -> av.VideoFrame:
    """Whatever colour lies under a transparent pixel is not part of the picture."""
    if not _has_alpha(frame) or (pixels := frame.to_ndarray(format="rgba", threads=1))[..., 3].min() == 255:
        return frame
    from PIL import Image

    image, backdrop = Image.fromarray(pixels), Image.new("RGB", (frame.width, frame.height), (_BACKDROP,) * 3)
    backdrop.paste(image, mask=image)
    return av.VideoFrame.from_ndarray(np.asarray(backdrop), "rgb24")
