"""The options of `reelpick serve`. Each is also a REELPICK_* environment variable."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from reelpick.schemas.errors import ReelpickError


def _option(default: object, metavar: str, help: str, low: float = 0, high: float = 2**31) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, "range": (low, high)})


@dataclass(frozen=True)
class Settings:
    data: str = _option("reelpick-data", "DIR", "where everything is stored")
    host: str = _option("127.0.0.1", "ADDRESS", "to listen on")
    port: int = _option(8000, "N", "to listen on", 1, 65535)
    public_url: str = _option("", "URL", "what preview URLs start with, behind a proxy")
    allow: tuple[str, ...] = _option((), "ROOT", "a folder or URL that a video's uri may be under")
    model: str = _option("", "DIR", "a trained model, in place of the untrained default")
    category_model: tuple[str, ...] = _option((), "CATEGORY=DIR", "supplies the generic score of that category")
    preset: str = _option("", "NAME", "fast, default or best; a trained model brings its own")
    backbone: str = _option("", "NAME", "a Hugging Face model, or a folder that holds one")
    extractors: int = _option(1, "N", "replicas that decode uploads and run the backbone", 1)
    extractor_gpus: float = _option(-1.0, "SHARE", "of a GPU for each; -1 shares out those there are", -1, 1)
    detectors: int = _option(1, "N", "replicas that answer requests and encode histories", 1)
    renderers: int = _option(1, "N", "replicas that render previews", 1)
    preview_ttl_s: int = _option(3600, "SECONDS", "the least time for which a preview URL works", 1)
    dashboard_port: int = _option(8265, "N", "of Ray's dashboard, on loopback; 0 for none", 0, 65535)

    @classmethod
    def read(cls, given: Mapping[str, Any], environment: Mapping[str, str] = os.environ) -> "Settings":
        """From the options given, else the environment, where a list is separated by commas."""
        values: dict[str, Any] = {}
        for option in fields(cls):
            variable = f"REELPICK_{option.name.upper()}"
            value = given.get(option.name)
            source = f"--{option.name.replace('_', '-')}" if value is not None else variable
            value = value if value is not None else environment.get(variable) or None
            if value is None:
                continue
            if isinstance(option.default, tuple):
                value = (
                    tuple(filter(None, map(str.strip, value.split(",")))) if isinstance(value, str) else tuple(value)
                )
            elif isinstance(option.default, int | float):
                value = _number(type(option.default), source, value, *option.metadata["range"])
            values[option.name] = value
        return cls(**values)


def _number(kind: type, source: str, text: object, low: float, high: float) -> float:
    try:
        if low <= (number := kind(text)) <= high:
            return float(number) if kind is float else int(number)
    except ValueError:
        pass
    what = "a number" if kind is float else "a whole number"
    raise ReelpickError(f"{source} must be {what} from {low} to {high}, not {text!r}")
