"""Draw a video's score curve, with a thumbnail above each highlight."""

import io
import warnings
from pathlib import Path

import numpy as np

from reelpick.media.clip import pictures_at
from reelpick.media.timeline import timeline_around
from reelpick.schemas.results import Curve, Result

_MOST_THUMBNAILS = 8
_CURVE, _SPAN = "#1f5fa8", "#e8871e"


def draw_plot(path: Path, result: Result, curve: Curve) -> bytes:
    """A PNG."""
    from matplotlib.figure import Figure
    from matplotlib.patches import ConnectionPatch

    ranked = sorted(enumerate(result.highlights[:_MOST_THUMBNAILS], 1), key=lambda item: item[1].start_s)
    figure = Figure(figsize=(11, 5), layout="constrained")
    grid = figure.add_gridspec(2, len(ranked), height_ratios=(2, 3))
    kind = "personalised" if result.personalised else "no history"
    figure.suptitle(f"{Path(result.video).name.encode(errors='replace').decode()} ({kind})", parse_math=False)

    axes = figure.add_subplot(grid[1, :])
    edges = np.append(np.arange(len(curve.scores)) * curve.step_s, result.duration_s)
    axes.stairs(curve.scores, edges, color=_CURVE, linewidth=1.5, baseline=None)
    axes.set(xlim=(0, result.duration_s), ylim=(0, 1), xlabel="Time (s)", ylabel="Score")
    for highlight in result.highlights:
        axes.axvspan(highlight.start_s, highlight.end_s, color=_SPAN, alpha=0.25, linewidth=0)

    for column, (place, highlight) in enumerate(ranked):
        middle_s = (highlight.start_s + highlight.end_s) / 2
        (picture,) = pictures_at(timeline_around(path, middle_s, middle_s), [middle_s], 320)
        thumbnail = figure.add_subplot(grid[0, column])
        thumbnail.imshow(picture)
        thumbnail.set_title(f"{place}: {highlight.start_s:.1f} to {highlight.end_s:.1f} s", fontsize=10)
        thumbnail.set_axis_off()
        link = ConnectionPatch((0.5, 0), (middle_s, 1), thumbnail.transAxes, axes.transData, color=_SPAN)
        figure.add_artist(link)

    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A file name in a script that the font lacks.
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
