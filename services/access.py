"""Who may call: bearer tokens for the API, and signed URLs for previews."""

import hmac
import math
import os
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path

from reelpick.storage.files import write_whole


@dataclass(frozen=True)
class Access:
    """There may be several tokens of each kind, so that one can be rotated while callers move to the next."""

    tokens: tuple[str, ...] = field(repr=False)
    read_tokens: tuple[str, ...] = field(repr=False)
    signing_key: str = field(repr=False)

    @classmethod
    def load(cls, data: Path) -> "Access":
        tokens = _listed("REELPICK_TOKEN") or (_kept_secret(data / "token"),)
        return cls(tokens, _listed("REELPICK_READ_TOKEN"), _kept_secret(data / "signing-key"))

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


def _kept_secret(path: Path) -> str:
    if not path.exists() or not path.read_text().strip():
        write_whole(path, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600)
    return path.read_text().strip()
