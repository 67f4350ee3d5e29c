"""The errors that reelpick reports to its users, each as one line."""

import os


class ReelpickError(Exception):
    """Something that the user can put right. The message says what."""


class InputError(ReelpickError):
    """A file cannot be used."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path if self.path.isprintable() else ascii(self.path)}: {self.cause}"


class DecoderStoppedError(InputError):
    """Something else ended the decoder's process, so the file may be sound."""


class BackboneError(ReelpickError):
    """The backbone cannot run, which is no fault of the video in hand."""


class DeviceLostError(BackboneError):
    """The GPU has failed in a way that only a new process can recover from."""


class NotFoundError(ReelpickError):
    """No such video, user or preview."""


class NotReadyError(ReelpickError):
    """The video exists, but has no highlights: it is still being processed, or it failed."""


class TooLargeError(ReelpickError):
    """An upload is past the size limit."""


class OverloadError(ReelpickError):
    """The service has too much of this work in hand. The same request may succeed after `retry_after_s`."""

    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message, retry_after_s)
        self.retry_after_s = retry_after_s

    def __str__(self) -> str:
        return str(self.args[0])
