"""Highlights from files, with no server. Torch is imported on first use, so that `--help` is quick."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from reelpick.schemas.presets import choose_preset
from reelpick.schemas.results import DEFAULT_LENGTH_S, DEFAULT_TOP, PreviewFormat, Result, Wish

if TYPE_CHECKING:
    from reelpick.models.base import State
    from reelpick.pipelines.spans import Span
    from reelpick.schemas.features import VideoFeatures

File = str | os.PathLike[str]

_PROGRESS_AFTER_S = 1.0


@dataclass(frozen=True)
class History:
    """A user's GIFs, encoded once to ask about many videos."""

    model: str
    state: "State | None"


class Detector:
    """A loaded backbone and model.

    `cache` is a folder for features, True for the user's own cache folder, or False for none.
    `progress` None shows a bar on a terminal only.
    """

    def __init__(
        self,
        preset: str = "default",
        *,
        backbone: str | None = None,
        device: str | None = None,
        cache: File | bool = True,
        progress: bool | None = None,
    ) -> None:
        from reelpick.pipelines.cache import default_cache
        from reelpick.pipelines.extract import Extractor
        from reelpick.pipelines.outputs import OutputNames
        from reelpick.pipelines.scorer import Scorer

        self.extractor = Extractor(choose_preset(preset, backbone), device)
        self.scorer = Scorer.untrained(self.extractor.spec)
        self.names = OutputNames()
        self._cache = (default_cache() if cache else None) if isinstance(cache, bool) else Path(cache)
        self._progress = progress

    def features(self, video: File) -> "VideoFeatures":
        from tqdm import tqdm

        from reelpick.pipelines.cache import cached_features

        path = Path(video)
        with tqdm(
            desc=path.name,
            bar_format="{l_bar}{bar}| {n:.0f}/{total_fmt} s [{elapsed}<{remaining}]",
            delay=_PROGRESS_AFTER_S,
            leave=False,
            disable=None if self._progress is None else not self._progress,
        ) as bar:

            def show(done_s: float, total_s: float) -> None:
                bar.total = int(total_s) + 1
                bar.update(done_s - bar.n)

            return cached_features(self.extractor, path, self._cache, show)

    def encode_history(self, files: File | Iterable[File]) -> History:
        """Each file is a GIF or a clip that the user made, oldest first."""
        paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
        self.names.protect(paths)
        return self.encode_features(map(self.features, paths))

    def encode_features(self, clips: Iterable["VideoFeatures"]) -> History:
        gifs = [clip.pool() for clip in clips]
        return History(self.scorer.version, self.scorer.encode_history(gifs) if gifs else None)

    def detect(
        self,
        video: File,
        history: History | File | Iterable[File] | None = None,
        *,
        top: int = DEFAULT_TOP,
        length_s: float = DEFAULT_LENGTH_S,
        format: PreviewFormat = "gif",
        out: File | None = None,
        plot: bool = False,
    ) -> Result:
        """Previews are written only into `out`. The plot goes there too, or else into the current folder."""
        from reelpick.media.preview import render_preview
        from reelpick.pipelines.outputs import save
        from reelpick.pipelines.rank import EncodedVideo, rank

        wish = Wish(top, length_s, format)
        if not isinstance(history, History):
            history = self.encode_history(history or ())
        if history.model != self.scorer.version:
            raise ValueError(f"this history was encoded by {history.model}, not by {self.scorer.version}")
        path, folder, places = Path(video), Path(out or "."), itertools.count(1)
        features = self.features(path)

        def preview(span: "Span") -> str | None:
            if out is None:
                return None
            name = f"{self.names.stem(path, folder)}-{next(places)}.{format}"
            return save(folder / name, render_preview(path, span.start_s, span.end_s, format))

        encoded = EncodedVideo(features, self.scorer.encode_video(features))
        result = rank(self.scorer, os.fspath(video), encoded, history.state, wish, preview, with_curve=True)
        if plot and result.curve:
            from reelpick.media.plot import draw_plot

            picture = draw_plot(path, result, result.curve)
            return replace(result, plot=save(folder / f"{self.names.stem(path, folder)}-scores.png", picture))
        return result


def detect(
    video: File,
    history: File | Iterable[File] | None = None,
    *,
    top: int = DEFAULT_TOP,
    length_s: float = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
    out: File | None = None,
    plot: bool = False,
    preset: str = "default",
    backbone: str | None = None,
    device: str | None = None,
    cache: File | bool = True,
) -> Result:
    """The moments of a video that the maker of `history` would have cut. See `Detector` for the options."""
    cache = cache if isinstance(cache, bool) else os.fspath(cache)
    detector = _shared_detector(preset, backbone=backbone, device=device, cache=cache)
    return detector.detect(video, history, top=top, length_s=length_s, format=format, out=out, plot=plot)


_shared_detector = lru_cache(maxsize=1)(Detector)
