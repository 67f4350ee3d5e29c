"""Render a preview once, from the service's own copy of the video."""

from dataclasses import dataclass

from reelpick.media import isolation
from reelpick.media.preview import RENDERER_VERSION, render_preview
from reelpick.pipelines.telemetry import STAGES
from reelpick.schemas.results import PreviewFormat
from reelpick.storage.library import Library


@dataclass(frozen=True)
class PreviewKey:
    content: str
    start_ms: int
    end_ms: int
    format: PreviewFormat

    @property
    def name(self) -> str:
        return f"preview-{RENDERER_VERSION}-{self.start_ms}-{self.end_ms}.{self.format}"


def ensure_preview(library: Library, key: PreviewKey) -> None:
    if not library.has(key.content, key.name):
        with STAGES.labels("render").time(), library.source(key.content) as source:
            data = isolation.call(render_preview, source, key.start_ms / 1000, key.end_ms / 1000, key.format)
        library.write(key.content, key.name, data)
