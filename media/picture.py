"""Turn decoded frames into the pictures that a viewer sees: upright, square pixels, ordinary RGB."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.filter import Graph
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from reelpick.media.colour import BT601_MATRICES, Colours

Picture = NDArray[np.uint8]  # Height x width x RGB.

SMOOTH = Interpolation.BICUBIC  # For pictures that people look at.
_SHRINKING = Interpolation.AREA | Interpolation.FULL_CHR_H_INT
_BACKDROP = 128  # Behind what is transparent. Both dark and light drawings show on it.
_ROUNDING = 2  # Pixels by which making sides even can change a shape.


@dataclass(frozen=True)
class Orientation:
    """A display matrix, as the quarter turns and reflections that cameras write."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    @classmethod
    def of(cls, matrix: bytes) -> "Orientation":
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def apply(self, picture: Picture) -> Picture:
        picture = picture.swapaxes(0, 1) if self.transpose else picture
        return picture[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]


@dataclass(frozen=True)
class Frame:
    """A decoded frame, and how its stream says to show it. Both may change in the middle of a video."""

    pixels: av.VideoFrame
    orientation: Orientation
    pixel_aspect: float

    @property
    def displayed(self) -> tuple[int, int]:
        """Its width and height when upright, with square pixels."""
        width, height = max(1, round(self.pixels.width * self.pixel_aspect)), self.pixels.height
        return (height, width) if self.orientation.transpose else (width, height)


def even_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    width, height = (max(2, 2 * round(side * scale / 2)) for side in size)
    return width, height


class Painter:
    """Scales one video's frames to a size. It keeps scaler state, so serves one thread at a time.

    A frame of another shape is stretched, or with `keeps_shape` is put between black bars.
    """

    def __init__(self, width: int, height: int, interpolation: int = _SHRINKING, *, keeps_shape: bool = False) -> None:
        self._size = (width, height)
        self._interpolation = interpolation
        self._keeps_shape = keeps_shape
        self._scaler, self._converter = VideoReformatter(), VideoReformatter()
        self._matrix: Colorspace | None = None  # Of what `paint_yuv` gives. An encoder states it only once.
        self._fields: tuple[object, Graph] | None = None

    def paint(self, frame: Frame) -> Picture:
        colours = Colours.of(frame.pixels)
        if colours.has_own_matrix or not colours.has_ordinary_light:
            picture = self._paint_rare_colours(frame, colours)
        else:
            opaque = replace(frame, pixels=_opaque(frame.pixels))
            picture = cast("Picture", self._scale(opaque, "rgb24").to_ndarray())
        picture = frame.orientation.apply(picture)
        across, down = (whole - own for whole, own in zip(self._size, picture.shape[1::-1], strict=True))
        if across or down:
            picture = np.pad(picture, [(down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)])
        return np.array(picture, order="C")

    def paint_yuv(self, frame: Frame, matrix: Colorspace | None) -> av.VideoFrame:
        """The same picture for an encoder. With no `matrix`, the first frame's is kept where that is a usual one."""
        colours = Colours.of(frame.pixels)
        usual = Colorspace.ITU601 if colours.matrix in BT601_MATRICES else Colorspace.ITU709
        matrix = self._matrix = matrix or self._matrix or usual
        is_plain = colours.has_ordinary_light and not colours.has_own_matrix and not _has_alpha(frame.pixels)
        if not is_plain or self._size_of(frame) != self._size:
            rgb = av.VideoFrame.from_numpy_buffer(self.paint(frame), "rgb24")
            small = self._converter.reformat(
                rgb, format="yuv420p", dst_colorspace=matrix, dst_color_range=ColorRange.MPEG, threads=1
            )
        elif frame.orientation == Orientation():
            small = self._scale(frame, "yuv420p", matrix, ColorRange.MPEG)
        else:
            small = _turned(self._scale(frame, "yuv420p", matrix, ColorRange.MPEG), frame.orientation)
        small.colorspace, small.pict_type = matrix, PictureType.NONE  # Or an encoder repeats the source's frame types.
        return small

    def _paint_rare_colours(self, frame: Frame, colours: Colours) -> Picture:
        """The scaler only resizes, and the colours are converted here, from 16 bits."""
        if colours.has_own_matrix:
            frame.pixels.colorspace = Colorspace.ITU709  # The same on both sides, so that the scaler applies none.
            channels = self._scale(frame, "yuv444p16le", Colorspace.ITU709, ColorRange.JPEG).to_ndarray(True)
            rgb = colours.to_rgb(cast("NDArray[np.uint16]", channels))
        else:
            rgb = cast("NDArray[np.uint16]", self._scale(frame, "rgb48le").to_ndarray())
        picture = colours.to_screen(rgb)
        if _has_alpha(frame.pixels):
            return _on_backdrop(np.dstack([picture, self._scale(frame, "rgba").to_ndarray()[..., 3]]))
        return picture

    def _size_of(self, frame: Frame) -> tuple[int, int]:
        """The width and height that a frame takes up in the picture."""
        scales = [side / own for side, own in zip(self._size, frame.displayed, strict=True)]
        if not self._keeps_shape or (max(scales) - min(scales)) * min(frame.displayed) <= _ROUNDING:
            return self._size
        return even_size(frame.displayed, min(scales))

    def _scale(
        self, frame: Frame, format: str, matrix: Colorspace | None = None, levels: ColorRange | None = None
    ) -> av.VideoFrame:
        pixels, size = frame.pixels, self._size_of(frame)
        width, height = size[::-1] if frame.orientation.transpose else size
        return self._scaler.reformat(
            self._one_field(pixels) if pixels.interlaced_frame else pixels,
            width,
            height,
            format,
            src_colorspace=_assumed_matrix(pixels),
            dst_colorspace=matrix,
            dst_color_range=levels,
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


def _assumed_matrix(frame: av.VideoFrame) -> int | None:
    """What the scaler is told in place of the frame's own tag. None if that will do, or if the frame is RGB."""
    matrix = Colours.of(frame).matrix
    return matrix if matrix and matrix != frame.colorspace else None


def _turned(frame: av.VideoFrame, orientation: Orientation) -> av.VideoFrame:
    luma, chroma = np.split(cast("Picture", frame.to_ndarray()), [frame.height])
    planes = [orientation.apply(plane) for plane in (luma, *chroma.reshape(2, frame.height // 2, frame.width // 2))]
    packed = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, planes[0].shape[1])
    return av.VideoFrame.from_ndarray(packed, "yuv420p")


def _has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


def _opaque(frame: av.VideoFrame) -> av.VideoFrame:
    if not _has_alpha(frame):
        return frame
    pixels = cast("Picture", frame.to_ndarray(format="rgba", src_colorspace=_assumed_matrix(frame), threads=1))
    return frame if pixels[..., 3].min() == 255 else av.VideoFrame.from_ndarray(_on_backdrop(pixels), "rgb24")


def _on_backdrop(rgba: NDArray[np.uint8]) -> Picture:
    """Whatever colour lies under a transparent pixel is not part of the picture."""
    from PIL import Image

    image = Image.fromarray(rgba)
    backdrop = Image.new("RGB", image.size, (_BACKDROP,) * 3)
    backdrop.paste(image, mask=image)
    return np.asarray(backdrop)
