"""What a service runs as one unit, and switches with one pointer."""

from dataclasses import replace

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_serializer, field_validator

from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import Preset


class Description(BaseModel):
    """Models are named as the registry keeps them."""

    model_config = ConfigDict(frozen=True)

    versions: list[str]  # As answers give them: the model's, then the category models'.
    model: str | None  # None for the untrained default.
    categories: dict[str, str]
    spec: FeatureSpec
    preset: Preset

    @field_validator("preset")
    @classmethod
    def _with_stored_version(cls, preset: Preset, info: ValidationInfo) -> Preset:
        return replace(preset, stored_version=info.data["spec"].extractor) if "spec" in info.data else preset

    @field_serializer("preset")
    def _stored_fields(self, preset: Preset) -> dict[str, object]:
        return preset.to_json()

    @property
    def version(self) -> str:
        return self.versions[0]
