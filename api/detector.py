"""Highlights from files, with no server. Torch is imported on first use, so that `--help` is quick."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.limits import MAX_HISTORY
from reelpick.schemas.paths import local_path
from reelpick.schemas.results import DEFAULT_LENGTH_S, DEFAULT_RATIO, DEFAULT_TOP, PreviewFormat, Result, Summary, Wish

if TYPE_CHECKING:
    from reelpick.pipelines.rank import EncodedVideo
    from reelpick.pipelines.viewer import Viewer
    from reelpick.schemas.features import VideoFeatures

File = str | os.PathLike[str]

_PROGRESS_AFTER_S = 1.0


@dataclass(frozen=True)
class History:
    """A user's GIFs, encoded once to ask about many videos."""

    model: str
    viewer: "Viewer | None"
    warnings: tuple[str, ...] = ()  # A line for each file that is damaged or cut off.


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
        from reelpick.media.isolation import start_decoder

        start_decoder()  # It loads while torch does.
        from reelpick.pipelines.cache import choose_cache
        from reelpick.pipelines.extractors import equivalent_specs, open_extractor
        from reelpick.pipelines.outputs import OutputNames
        from reelpick.pipelines.scorer import Scorer, preset_for

        folder = local_path(model) if model else None
        self.extractor = open_extractor(preset_for(folder, preset, backbone), device)
        spec, equivalent = self.extractor.spec, equivalent_specs(self.extractor)
        self.scorer = Scorer.load(folder, spec, equivalent=equivalent)
        self.names = OutputNames()
        self._specialist = (
            Scorer.load(local_path(category_model), spec, equivalent=equivalent) if category_model else None
        )
        self._cache = choose_cache(cache)
        self._progress = progress

    def features(self, video: File, progress: Callable[[float, float], object] | None = None) -> "VideoFeatures":
        """`progress` is told the seconds of the video that are done, and in all."""
        from tqdm import tqdm

        from reelpick.pipelines.cache import cached_features

        path = local_path(video)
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
                if progress:
                    progress(done_s, total_s)

            return cached_features(self.extractor, path, self._cache, show)

    def encode_history(
        self, files: File | Iterable[File], on_error: Callable[[InputError], object] | None = None
    ) -> History:
        """Each file is a GIF or a clip that the user made, oldest first.

        With `on_error`, a file that cannot be used is given to that, and the rest go on.
        """
        import numpy as np

        from reelpick.pipelines.viewer import Viewer

        files = [files] if isinstance(files, str | os.PathLike) else list(files)
        check_history(len(files))
        self.names.protect(map(Path, files))
        gifs, warnings = [], []
        for file, clip in self._each_features(files, on_error):
            gifs.append((str(Path(file)), clip.pool()))
            warnings += [str(InputError(file, clip.warning))] if clip.warning else []
        if not gifs:
            return History(self.scorer.version, None)
        vectors = np.stack([vector for _, vector in gifs])
        viewer = Viewer(self.scorer.encode_history(vectors), [name for name, _ in gifs], vectors)
        return History(self.scorer.version, viewer, tuple(warnings))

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
        wish, folder = Wish(top, length_s, format), _output_folder(out)
        return self._answer(video, self._user(history), self.features(video), wish, folder, plot)

    def detect_many(
        self,
        videos: Iterable[File],
        history: History | File | Iterable[File] | None = None,
        *,
        top: int = DEFAULT_TOP,
        length_s: float = DEFAULT_LENGTH_S,
        format: PreviewFormat = "gif",
        out: File | None = None,
        plot: bool = False,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Generator[Result, None, None]:
        """As `detect`, in order, with several videos decoded at a time. `on_error` is as for `encode_history`."""
        wish, folder = Wish(top, length_s, format), _output_folder(out)
        videos, user = list(videos), self._user(history)
        self.names.protect(map(Path, videos))
        with closing(self._each_features(videos, on_error)) as found:
            for video, features in found:
                try:
                    yield self._answer(video, user, features, wish, folder, plot)
                except InputError as error:
                    (on_error or _raise)(error)

    def summarize(
        self,
        video: File,
        out: File,
        history: History | File | Iterable[File] | None = None,
        *,
        ratio: float = DEFAULT_RATIO,
    ) -> Summary:
        """Write an MP4 of the video's best shots, with their sound, that lasts at most `ratio` of it."""
        from reelpick.media import isolation
        from reelpick.media.summary import render_summary
        from reelpick.pipelines.outputs import saving
        from reelpick.pipelines.spans import probability
        from reelpick.pipelines.summary import check_ratio, choose_shots

        check_ratio(ratio)
        target = local_path(out)
        viewer, encoded = self._user(history), self._video(self.features(video))
        user, features = viewer.state if viewer else None, encoded.features
        scores = probability(self.scorer.score(encoded.state, user))
        spans = choose_shots(scores, features.step_s, features.duration_s, features.cuts, ratio)
        with saving(target, [Path(video), *self.names.protected]) as partial:
            isolation.call(render_summary, Path(video), spans, partial.resolve())
        personalised = self.scorer.personalises(user)
        spans = [(round(start_s, 3), round(end_s, 3)) for start_s, end_s in spans]
        return Summary(
            os.fspath(video),
            round(features.duration_s, 3),
            personalised,
            encoded.model,
            spans,
            os.fspath(out),
            features.warning,
        )

    def _user(self, history: History | File | Iterable[File] | None) -> "Viewer | None":
        if not isinstance(history, History):
            history = self.encode_history(history or ())
        if history.model != self.scorer.version:
            raise ValueError(f"this history was encoded by {history.model}, not by {self.scorer.version}")
        return history.viewer

    def _each_features(
        self, files: Sequence[File], on_error: Callable[[InputError], object] | None
    ) -> Generator[tuple[File, "VideoFeatures"], None, None]:
        from reelpick.pipelines.several import each_features

        with closing(each_features(self.features, files, self.extractor.videos_at_once)) as found:
            for file, features in zip(files, found, strict=True):
                if isinstance(features, InputError):
                    (on_error or _raise)(features)
                else:
                    yield file, features

    def _answer(
        self, video: File, user: "Viewer | None", features: "VideoFeatures", wish: Wish, out: Path | None, plot: bool
    ) -> Result:
        from reelpick.pipelines.outputs import write_outputs
        from reelpick.pipelines.rank import rank

        (result,) = rank(self.scorer, [(os.fspath(video), self._video(features))], user, wish, with_curve=True)
        return write_outputs(result, self.names, out, wish.format, plot=plot)

    def _video(self, features: "VideoFeatures") -> "EncodedVideo":
        from reelpick.pipelines.rank import EncodedVideo

        video = EncodedVideo(features, self.scorer.encode_video(features), self.scorer.version)
        if self._specialist:
            return video.advised_by(self.scorer, self._specialist, self._specialist.encode_video(features))
        return video


def check_history(count: int) -> None:
    if count > MAX_HISTORY:
        raise ReelpickError(f"a history of {count:,} files is past the limit of {MAX_HISTORY:,}")


def _output_folder(out: File | None) -> Path | None:
    """An empty name is the current folder."""
    return None if out is None else local_path(out or ".")


def _raise(error: InputError) -> None:
    raise error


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
