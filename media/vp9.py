"""Turn off VP9's deblocking, for which FFmpeg's decoder has no option, by editing frame headers.

Field names are those of the VP9 bitstream specification, section 6.2 and annex B.
"""

_HEADER_BYTES = 24  # `loop_filter_level` always lies within these.


def without_deblocking(packet: bytes) -> bytearray:
    """The same packet, with each frame's `loop_filter_level` zero."""
    data = bytearray(packet)
    for start, size in _frames(packet):
        header = _Bits(packet[start : start + min(size, _HEADER_BYTES)])
        if _reach_filter_level(header) and header.left >= 6:
            cleared = header.value & ~(0b111111 << (header.left - 6))
            data[start : start + header.length] = cleared.to_bytes(header.length)
    return data


class _Bits:
    def __init__(self, data: bytes) -> None:
        self.length, self.value, self.left = len(data), int.from_bytes(data), 8 * len(data)

    def read(self, count: int) -> int:
        self.left -= count
        return (self.value >> self.left) & ((1 << count) - 1) if self.left >= 0 else 0


def _frames(packet: bytes) -> list[tuple[int, int]]:
    """The start and size of each frame. A superframe holds several, with an index at its end."""
    marker = packet[-1]
    count, width = (marker & 7) + 1, (marker >> 3 & 3) + 1
    index = packet[-2 - count * width :]
    if marker >> 5 != 0b110 or index[0] != marker:
        return [(0, len(packet))]
    sizes = [int.from_bytes(index[1 + at * width : 1 + (at + 1) * width], "little") for at in range(count)]
    return [(sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def _reach_filter_level(bits: _Bits) -> bool:
    """Read past the fields before it. False for a frame to leave as it is."""
    if bits.read(2) != 2:  # frame_marker
        return False
    if (bits.read(1) | bits.read(1) << 1) == 3:  # profile
        bits.read(1)
    # One that only shows an earlier frame has no filter, and keyframes are few and the base of all the rest.
    if bits.read(1) or not bits.read(1):  # show_existing_frame, frame_type
        return False
    shown, resilient = bits.read(1), bits.read(1)
    if not shown and bits.read(1):  # intra_only
        return False
    bits.read(0 if resilient else 2)  # reset_frame_context
    bits.read(8 + 3 * 4)  # refresh_frame_flags, and three references
    if not any(bits.read(1) for _ in range(3)):  # found_ref
        bits.read(32)
    if bits.read(1):  # render_and_frame_size_different
        bits.read(32)
    bits.read(1)  # allow_high_precision_mv
    if not bits.read(1):  # is_filter_switchable
        bits.read(2)
    bits.read(2 if resilient else 4)  # refresh_frame_context, frame_parallel_decoding_mode, frame_context_idx
    return True
