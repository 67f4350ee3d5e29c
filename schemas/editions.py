"""What a service runs as one unit, and switches with one pointer."""

from pydantic import BaseModel, ConfigDict

from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import Preset


class Description(BaseModel):
    """Models are named as the registry keeps them."""

    model_config = ConfigDict(frozen=True)

    versions: list[str]  # As answers give them: the model's, then the category models'.
    model: str | None  # None for the untrained default.
    categories: dict[str, str]
    preset: Preset
    spec: FeatureSpec

    @property
    def version(self) -> str:
        return self.versions[0]
