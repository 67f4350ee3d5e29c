"""Render a preview once, from the service's own copy of the video."""

from dataclasses import dataclass
from pathlib import Path

from reelpick.media.preview import RENDERER_VERSION, render_preview
from reelpick.schemas.results import PreviewFormat
from reelpick.storage.files import write_whole
from reelpick.storage.library import Library


@dataclass(frozen=True)
class PreviewKey:
    content: str
    start_ms: int
    end_ms: int
    format: PreviewFormat

    def path_in(self, library: Library) -> Path:
        return library.preview(self.content, self.start_ms, self.end_ms, self.format, RENDERER_VERSION)


def ensure_preview(library: Library, key: PreviewKey) -> None:
    path = key.path_in(library)
    if not path.exists():
        source = library.source(key.content)
        write_whole(path, render_preview(source, key.start_ms / 1000, key.end_ms / 1000, key.format))
