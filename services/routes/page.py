"""The web page. It holds nothing private, and asks for the token itself."""

from importlib.resources import files
from typing import Literal
from urllib.parse import urlsplit

from fastapi import APIRouter, Response

from reelpick.services.context import AsAnyone

router = APIRouter(include_in_schema=False)

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


@router.get("/")
@router.get("/web/{name}")
def get_page(
    service: AsAnyone,
    name: Literal[
        "index.html", "style.css", "app.js", "api.js", "dom.js", "library.js", "studio.js", "curve.js", "feeds.js"
    ] = "index.html",
) -> Response:
    public = urlsplit(service.settings.public_url)
    media = f"'self' data: {f'{public.scheme}://{public.netloc}' if public.netloc else ''}"
    policy = f"default-src 'self'; img-src {media}; media-src {media}; base-uri 'none'; frame-ancestors 'none'"
    content = files("reelpick.services").joinpath("web", name).read_bytes()
    return Response(
        content, 200, {"Content-Security-Policy": policy, "Cache-Control": "no-cache"}, _TYPES[name.rpartition(".")[2]]
    )
