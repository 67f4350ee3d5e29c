"""Highlights from files, with no server. Torch is imported on first use, so that `--help` is quick."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from reelpick.schemas.results import DEFAULT_LENGTH_S, DEFAULT_RATIO, DEFAULT_TOP, PreviewFormat, Result, Summary, Wish

if TYPE_CHECKING:
    from reelpick.pipelines.rank import EncodedVideo
    from reelpick.pipelines.spans import Span
    from reelpick.pipelines.viewer import Viewer
    from reelpick.schemas.features import VideoFeatures

File = str | os.PathLike[str]

_PROGRESS_AFTER_S = 1.0


@dataclass(frozen=True)
class History:
    """A user's GIFs, encoded once to ask about many videos."""

    model: str
    viewer: "Viewer | None"


class Detector:
    """A loaded backbone and model.

    `model` is a trained model's folder, and `category_model` one that supplies the generic part of the score.
    `cache` is a folder for features, True for the user's own cache folder, or False for none.
    `progress` None shows a bar on a terminal only.
    """

    def __init__(
        self,
        preset: str | None = None,
        *,
        model: File | None = None,
        category_model: File | None = None,
        backbone: str | None = None,
        device: str | None = None,
        cache: File | bool = True,
        progress: bool | None = None,
    ) -> None:
        from reelpick.pipelines.cache import choose_cache
        from reelpick.pipelines.extractors import open_extractor
        from reelpick.pipelines.outputs import OutputNames
        from reelpick.pipelines.scorer import Scorer, preset_for

        folder = Path(model) if model else None
        self.extractor = open_extractor(preset_for(folder, preset, backbone), device)
        self.scorer = Scorer.load(folder, self.extractor.spec)
        self.names = OutputNames()
        self._specialist = Scorer.load(Path(category_model), self.extractor.spec) if category_model else None
        self._cache = choose_cache(cache)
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
        return self.encode_features([(os.fspath(path), self.features(path)) for path in paths])

    def encode_features(self, clips: Sequence[tuple[str, "VideoFeatures"]]) -> History:
        """Each comes with the name that `because` will give it."""
        import numpy as np

        from reelpick.pipelines.viewer import Viewer

        names, gifs = [name for name, _ in clips], [clip.pool() for _, clip in clips]
        return History(
            self.scorer.version, Viewer(self.scorer.encode_history(gifs), names, np.stack(gifs)) if gifs else None
        )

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
        from reelpick.pipelines.rank import rank

        wish = Wish(top, length_s, format)
        path, folder, places = Path(video), Path(out or "."), itertools.count(1)
        user, encoded = self._user(history), self._video(path)

        def preview(_place: int, span: "Span") -> str | None:
            if out is None:
                return None
            name = f"{self.names.stem(path, folder)}-{next(places)}.{format}"
            return save(folder / name, render_preview(path, span.start_s, span.end_s, format))

        (result,) = rank(self.scorer, [(os.fspath(video), encoded)], user, wish, preview, with_curve=True)
        if plot and result.curve:
            from reelpick.media.plot import draw_plot

            picture = draw_plot(path, result, result.curve)
            return replace(result, plot=save(folder / f"{self.names.stem(path, folder)}-scores.png", picture))
        return result

    def summarize(
        self,
        video: File,
        out: File,
        history: History | File | Iterable[File] | None = None,
        *,
        ratio: float = DEFAULT_RATIO,
    ) -> Summary:
        """Write an MP4 of the video's best shots, with their sound, that lasts at most `ratio` of it."""
        from reelpick.media.summary import render_summary
        from reelpick.pipelines.outputs import saving
        from reelpick.pipelines.spans import probability
        from reelpick.pipelines.summary import check_ratio, choose_shots

        check_ratio(ratio)
        viewer, encoded = self._user(history), self._video(Path(video))
        user, features = viewer.state if viewer else None, encoded.features
        scores = probability(self.scorer.score(encoded.state, user))
        spans = choose_shots(scores, features.step_s, features.duration_s, features.cuts, ratio)
        with saving(Path(out), [Path(video), *self.names.protected]) as partial:
            render_summary(Path(video), spans, partial)
        personalised = self.scorer.personalises(user)
        spans = [(round(start_s, 3), round(end_s, 3)) for start_s, end_s in spans]
        return Summary(
            os.fspath(video), round(features.duration_s, 3), personalised, encoded.model, spans, os.fspath(out)
        )

    def _user(self, history: History | File | Iterable[File] | None) -> "Viewer | None":
        if not isinstance(history, History):
            history = self.encode_history(history or ())
        if history.model != self.scorer.version:
            raise ValueError(f"this history was encoded by {history.model}, not by {self.scorer.version}")
        return history.viewer

    def _video(self, path: Path) -> "EncodedVideo":
        from reelpick.pipelines.rank import EncodedVideo

        features = self.features(path)
        video = EncodedVideo(features, self.scorer.encode_video(features), self.scorer.version)
        if self._specialist:
            return video.advised_by(self.scorer, self._specialist, self._specialist.encode_video(features))
        return video


def detect(
    video: File,
    history: File | Iterable[File] | None = None,
    *,
    top: int = DEFAULT_TOP,
    length_s: float = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
    out: File | None = None,
    plot: bool = False,
    preset: str | None = None,
    model: File | None = None,
    backbone: str | None = None,
    device: str | None = None,
    cache: File | bool = True,
) -> Result:
    """The moments of a video that the maker of `history` would have cut. See `Detector` for the options."""
    cache = cache if isinstance(cache, bool) else os.fspath(cache)
    detector = _shared_detector(
        preset, model=os.fspath(model) if model else None, backbone=backbone, device=device, cache=cache
    )
    return detector.detect(video, history, top=top, length_s=length_s, format=format, out=out, plot=plot)


_shared_detector = lru_cache(maxsize=1)(Detector)
