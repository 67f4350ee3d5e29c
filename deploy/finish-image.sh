#!/bin/sh
set -eu
# So that a new replica starts without a download.
python -c "from reelpick.models.hub import find_backbone as find; from reelpick.schemas.presets import PRESETS
find(PRESETS['default'].backbone)"
# Without this file Ray asks cloud metadata addresses, even with usage statistics off.
echo '{}' >"$HOME/ray_bootstrap_config.yaml"
