"""Who may call: bearer tokens for the API, and signed URLs for previews."""

import hmac
import math
import os
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path

from reelpick.schemas.errors import ReelpickError
from reelpick.storage.files import write_whole


@dataclass(frozen=True)
class Access:
    """There may be several tokens of each kind, so that one can be rotated while callers move to the next."""

    tokens: tuple[str, ...] = field(repr=False)
    read_tokens: tuple[str, ...] = field(repr=False)
    signing_key: str = field(repr=False)

    @classmethod
    def load(cls, data: Path, signing_key: str, *, may_make_token: bool = True) -> "Access":
        tokens, kept = _listed("REELPICK_TOKEN"), data / "token"
        if not tokens and not (kept.exists() and kept.read_text().strip()):
            if not may_make_token:
                raise ReelpickError("set REELPICK_TOKEN in the cluster's environment")
            write_whole(kept, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600)
        key = os.environ.get("REELPICK_SIGNING_KEY") or signing_key
        return cls(tokens or (kept.read_text().strip(),), _listed("REELPICK_READ_TOKEN"), key)

    def may_write(self, token: str) -> bool:
        return any(_same(token, known) for known in self.tokens)

    def may_read(self, token: str) -> bool:
        return any(_same(token, known) for known in (*self.tokens, *self.read_tokens))

    def sign(self, path: str, ttl_s: int) -> str:
        """The URL lasts one to two times `ttl_s`, and stays the same for that long so that browsers cache it."""
        expires = (math.floor(time.time() / ttl_s) + 2) * ttl_s
        return f"{path}?expires={expires}&signature={self._signature(path, expires)}"

    def is_signed(self, path: str, expires: int, signature: str) -> bool:
        return _same(signature, self._signature(path, expires)) and time.time() < expires

    def _signature(self, path: str, expires: int) -> str:
        return hmac.digest(self.signing_key.encode(), f"{path} {expires}".encode(), "sha256")[:16].hex()


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(), known.encode())


def _listed(variable: str) -> tuple[str, ...]:
    return tuple(os.environ.get(variable, "").replace(",", " ").split())
