"""Join spans of a video into one MP4, with their sound."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from reelpick.media import sound
from reelpick.media.clip import painter_for, yuv_at
from reelpick.media.preview import H264_OPTIONS, frame_times, video_rate, write_frames
from reelpick.media.timeline import read_timeline

_LONGEST_SIDE = 1920
_SIZE_SAMPLES = 7  # Moments of the summary that vote on its size, for a video whose own changes.


def render_summary(source: Path, spans: Sequence[tuple[float, float]], out: Path) -> None:
    timeline = read_timeline(source)
    rate = video_rate(timeline, 0, timeline.duration_s)
    counts = [max(1, int((end_s - start_s) * rate + 1e-6)) for start_s, end_s in spans]
    # Each span's sound ends where its last frame does, so the two cannot drift apart.
    ends = np.cumsum([0, *counts]) * sound.RATE // rate
    lengths = [(start_s, int(count)) for (start_s, _), count in zip(spans, np.diff(ends), strict=True)]
    tracks = sound.sound_of(timeline, lengths) if sound.has_sound(timeline) else None
    times = [frame_times(*span, count, rate) for span, count in zip(spans, counts, strict=True)]
    samples_s = np.quantile(np.concatenate(times), (np.arange(_SIZE_SAMPLES) + 0.5) / _SIZE_SAMPLES, method="lower")
    painter = painter_for(timeline, samples_s.tolist(), _LONGEST_SIDE)

    with av.open(f"file:{out}", "w", "mp4", container_options={"movflags": "+faststart"}) as output:
        video = output.add_stream("libx264", rate, H264_OPTIONS)
        audio = output.add_stream("aac", sound.RATE, layout="stereo") if tracks else None
        written = 0
        for times_s, first_sample in zip(times, ends, strict=False):
            write_frames(video, yuv_at(timeline, times_s, painter), rate, written)
            written += len(times_s)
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
