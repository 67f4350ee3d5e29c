"""Read a frame's colour tags (ITU-T H.273), and convert the colours that FFmpeg's scaler does not."""

from functools import cache
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc
from numpy.typing import NDArray

from reelpick.media.tonemap import DISPLAY_GAMMA, HDR_TRANSFERS, light_levels, tone_map

Values = NDArray[np.float32]  # Height x width x three channels, on a scale where white is 1.

# Codes for a matrix. Any other is unspecified or reserved, or else needs data that a tag does not carry.
BT601_MATRICES = (5, 6)
_RGB, _YCGCO, _BT2020_CONSTANT, _YDZDX, _DERIVED, _DERIVED_CONSTANT, _ICTCP = 0, 8, 10, 11, 12, 13, 14
_SCALER_MATRICES = {1, 4, *BT601_MATRICES, 7, 9}
_OWN_MATRICES = {_YCGCO, _BT2020_CONSTANT, _YDZDX, _DERIVED, _DERIVED_CONSTANT, _ICTCP}

_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])
_YDZDX_TO_XYZ = np.array([[0.991902, 0, 2], [1, 0, 0], [1 / 0.986566, 2 / 0.986566, 0]])
# ITU-R BT.2100, tables 6 and 7.
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_LMS_TO_ICTCP = {
    ColorTrc.SMPTE2084: np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096,
    ColorTrc.ARIB_STD_B67: np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096,
}

_D65, _P3 = (0.3127, 0.3290), ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
# The x and y of red, green, blue and white.
_CHROMATICITIES: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65),
    ColorPrimaries.BT470M: ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), (0.310, 0.316)),
    ColorPrimaries.BT470BG: ((0.64, 0.33), (0.29, 0.60), (0.15, 0.06), _D65),
    ColorPrimaries.SMPTE170M: ((0.630, 0.340), (0.310, 0.595), (0.155, 0.070), _D65),
    ColorPrimaries.FILM: ((0.681, 0.319), (0.243, 0.692), (0.145, 0.049), (0.310, 0.316)),
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    ColorPrimaries.SMPTE428: ((1, 0), (0, 1), (0, 0), (1 / 3, 1 / 3)),
    ColorPrimaries.SMPTE431: (*_P3, (0.314, 0.351)),
    ColorPrimaries.SMPTE432: (*_P3, _D65),
}
# Television's older primaries and gammas are left out. Players show them as they do BT.709.
_WIDE_PRIMARIES = range(ColorPrimaries.FILM, ColorPrimaries.SMPTE432 + 1)
_RARE_TRANSFERS = {ColorTrc.LINEAR, ColorTrc.LOG, ColorTrc.LOG_SQRT, ColorTrc.SMPTE428}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_LEVELS = 2**16 - 1


class Colours(NamedTuple):
    """What a frame's values mean, as H.273's codes."""

    matrix: int
    primaries: int
    transfer: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Colours":
        """A tag that is missing, reserved or at odds with the frame is replaced by what players assume."""
        matrix, primaries, is_hdr = frame.colorspace, frame.color_primaries, frame.color_trc in HDR_TRANSFERS
        if frame.format.is_rgb or frame.format.has_palette:
            matrix = _RGB
        elif matrix not in _SCALER_MATRICES | _OWN_MATRICES or (matrix == _ICTCP and not is_hdr):
            # Players take untagged HD video to be BT.709, where FFmpeg would take BT.601.
            matrix = Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601
        if primaries not in _CHROMATICITIES:
            primaries = ColorPrimaries.BT2020 if is_hdr else ColorPrimaries.BT709
        return cls(matrix, primaries, frame.color_trc)

    @property
    def has_own_matrix(self) -> bool:
        """Whether `to_rgb` must undo the matrix, which FFmpeg's scaler would refuse."""
        return self.matrix in _OWN_MATRICES

    @property
    def has_ordinary_light(self) -> bool:
        """Whether its RGB can go to an ordinary screen as it is."""
        return not (self.transfer in {*HDR_TRANSFERS, *_RARE_TRANSFERS} or self.primaries in _WIDE_PRIMARIES)

    def to_rgb(self, yuv: NDArray[np.uint16]) -> NDArray[np.uint16]:
        """From three full-range channels, for a matrix of `has_own_matrix`."""
        values = ((yuv - np.array([0, 2**15, 2**15], np.float32)) / _LEVELS).astype(np.float32)
        luma = _to_xyz(ColorPrimaries.BT2020 if self.matrix == _BT2020_CONSTANT else self.primaries)[1]
        if self.matrix == _ICTCP:
            rgb = _from_ictcp(values, self.transfer)
        elif self.matrix in (_BT2020_CONSTANT, _DERIVED_CONSTANT):
            rgb = _from_constant_luminance(values, luma, self.transfer)
        elif self.matrix == _DERIVED:
            red, _, blue = np.eye(3)
            differences = [(blue - luma) / (2 - 2 * luma[2]), (red - luma) / (2 - 2 * luma[0])]
            rgb = _mix(values, np.linalg.inv([luma, *differences]))
        else:
            rgb = _mix(values, _YCGCO_TO_RGB if self.matrix == _YCGCO else _YDZDX_TO_XYZ)
        return (rgb.clip(0, 1) * _LEVELS + 0.5).astype(np.uint16)

    def to_screen(self, rgb: NDArray[np.uint16]) -> NDArray[np.uint8]:
        """RGB as an ordinary screen needs it: BT.709's primaries, and no brighter than white."""
        if self.has_ordinary_light:
            return (rgb >> 8).astype(np.uint8)
        gamut = _to_bt709(self.primaries)
        if self.transfer in HDR_TRANSFERS:
            return tone_map(rgb, self.transfer, gamut)
        light = _mix(_display_light(self.transfer)[rgb], gamut).clip(0, 1)
        return (light ** (1 / DISPLAY_GAMMA) * 255 + 0.5).astype(np.uint8)


def _mix(values: Values, matrix: NDArray[np.number]) -> Values:
    return values @ matrix.T.astype(np.float32)


@cache
def _to_xyz(primaries: int) -> NDArray[np.float64]:
    """From linear RGB. Its middle row is each channel's share of luminance."""
    points = np.array([(x, y, 1 - x - y) for x, y in _CHROMATICITIES[primaries]]).T
    return points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3] / points[1, 3])


@cache
def _to_bt709(primaries: int) -> NDArray[np.float32]:
    """For linear RGB. White stays white, by Bradford's adaptation."""
    source, target = (_BRADFORD @ _to_xyz(each) for each in (primaries, ColorPrimaries.BT709))
    return np.linalg.solve(target, (target.sum(1) / source.sum(1))[:, None] * source).astype(np.float32)


@cache
def _display_light(transfer: int) -> Values:
    """The light of each 16-bit level, for a transfer other than HDR's."""
    signal = np.linspace(0, 1, _LEVELS + 1, dtype=np.float32)
    if transfer in (ColorTrc.LOG, ColorTrc.LOG_SQRT):
        return np.where(signal > 0, 10 ** ((signal - 1) * (2 if transfer == ColorTrc.LOG else 2.5)), 0)
    if transfer == ColorTrc.SMPTE428:
        return signal**2.6 * (52.37 / 48)
    return signal if transfer == ColorTrc.LINEAR else signal**DISPLAY_GAMMA


def _coded_light(transfer: int) -> Values:
    """The light that evenly spaced signals from 0 to 1 were made from, as a share of the brightest."""
    if transfer in HDR_TRANSFERS:
        light = light_levels(transfer)
        return light / light[-1]
    signal = np.linspace(0, 1, 4096, dtype=np.float32)
    return np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))  # BT.709's camera curve.


def _to_light(signal: NDArray[np.floating], curve: Values) -> Values:
    return curve[(signal.clip(0, 1) * (len(curve) - 1) + 0.5).astype(np.intp)]


def _to_signal(light: NDArray[np.floating], curve: Values) -> Values:
    return np.interp(light, curve, np.linspace(0, 1, len(curve))).astype(np.float32)


def _from_ictcp(values: Values, transfer: int) -> Values:
    curve = _coded_light(transfer)
    cones = _to_light(_mix(values, np.linalg.inv(_LMS_TO_ICTCP[ColorTrc(transfer)])), curve)
    return _to_signal(_mix(cones, np.linalg.inv(_RGB_TO_LMS)), curve)


def _from_constant_luminance(values: Values, luma: NDArray[np.float64], transfer: int) -> Values:
    """Luminance is made from light, not from signals, and each difference has one scale above zero and one below."""
    curve, (y, blue_difference, red_difference) = _coded_light(transfer), np.moveaxis(values, 2, 0)

    def channel(difference: Values, share: float) -> Values:
        own, others = _to_signal(np.array([share, 1 - share]), curve)
        return np.asarray(y + 2 * difference * np.where(difference > 0, 1 - own, others))

    red, blue = channel(red_difference, luma[0]), channel(blue_difference, luma[2])
    green_light = (_to_light(y, curve) - luma[0] * _to_light(red, curve) - luma[2] * _to_light(blue, curve)) / luma[1]
    return np.stack([red, _to_signal(green_light, curve), blue], 2)
