"""Refuse query parameters that a route would otherwise drop, so that a filter cannot seem to work."""

from fastapi import Request

from reelpick.schemas.errors import ReelpickError

_QUOTED_LENGTH = 60


def refuse_unknown_parameters(request: Request) -> None:
    """A parameter that is given twice is refused too, since only one of its values could count."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            taken = f"only {', '.join(known)}" if known else "none"
            raise ReelpickError(f"unknown query parameter {name[:_QUOTED_LENGTH]!r}: this route takes {taken}")
        if len(request.query_params.getlist(name)) > 1:
            raise ReelpickError(f"the query parameter {name!r} is given more than once")
