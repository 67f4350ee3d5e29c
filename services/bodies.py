"""Bounds on request bodies, which are read before the token is checked."""

import asyncio

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reelpick.schemas import limits


class BoundedBodies:
    """Every body but a video's bytes is read into memory, so is kept small. None may stall and hold its place."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size, is_whole = 0, False
        is_upload = scope.get("method") == "PUT" and scope["path"].startswith("/v1/videos/")
        streamed = is_upload and "application/json" not in Headers(scope=scope).get("content-type", "").lower()

        async def bounded() -> Message:
            nonlocal size, is_whole
            try:
                async with asyncio.timeout(None if is_whole else limits.MAX_SILENCE_S):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"no more of the body came for {limits.MAX_SILENCE_S:g} s") from None
            size, is_whole = size + len(message.get("body", b"")), not message.get("more_body")
            if size > limits.MAX_JSON_BYTES and not streamed:
                raise HTTPException(413, f"a JSON body may have at most {limits.MAX_JSON_BYTES:,} bytes")
            return message

        await self._app(scope, bounded if scope["type"] == "http" else receive, send)
