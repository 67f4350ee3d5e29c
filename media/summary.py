"""Join spans of a video into one MP4, with their sound."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from reelpick.media import sound
from reelpick.media.clip import yuv_at
from reelpick.media.preview import H264_OPTIONS, frame_times, video_rate, write_frames
from reelpick.media.timeline import read_timeline

_LONGEST_SIDE = 1920


def render_summary(source: Path, spans: Sequence[tuple[float, float]], out: Path) -> None:
    timeline = read_timeline(source)
    rate = video_rate(timeline, 0, timeline.duration_s)
    counts = [max(1, int((end_s - start_s) * rate + 1e-6)) for start_s, end_s in spans]
    # Each span's sound ends where its last frame does, so the two cannot drift apart.
    ends = np.cumsum([0, *counts]) * sound.RATE // rate
    lengths = [(start_s, int(count)) for (start_s, _), count in zip(spans, np.diff(ends), strict=True)]
    tracks = sound.sound_of(timeline, lengths) if sound.has_sound(timeline) else None

    with av.open(f"file:{out}", "w", "mp4", container_options={"movflags": "+faststart"}) as output:
        video = output.add_stream("libx264", rate, H264_OPTIONS)
        audio = output.add_stream("aac", sound.RATE, layout="stereo") if tracks else None
        written = 0
        for (start_s, end_s), count, first_sample in zip(spans, counts, ends, strict=False):
            times = frame_times(start_s, end_s, count, rate)
            write_frames(video, yuv_at(timeline, times, _LONGEST_SIDE), rate, written)
            written += count
            if audio and tracks:
                samples = av.AudioFrame.from_ndarray(next(tracks), "fltp", "stereo")
                samples.pts, samples.sample_rate, samples.time_base = (
                    int(first_sample),
                    sound.RATE,
                    Fraction(1, sound.RATE),
                )
                output.mux(audio.encode(samples))
        output.mux(video.encode(None))
        if audio:
            output.mux(audio.encode(None))
