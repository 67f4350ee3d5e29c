import csv

import pytest
from footage import SHARED, play

from reelpick import InputError

EXPECTED = SHARED / "media" / "expected.tsv"
if not EXPECTED.exists():
    pytest.skip("the awkward files are not at ../shared/media", allow_module_level=True)
ROWS = list(csv.DictReader(EXPECTED.read_text().splitlines(), delimiter="\t"))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_awkward_file(quick, tmp_path, row):
    path = EXPECTED.with_name(row["file"])
    if row["outcome"] == "refuse":
        with pytest.raises(InputError, match="no video stream"):
            quick.detect(path)
        return
    result = quick.detect(path, top=1, out=tmp_path)
    assert result.duration_s == pytest.approx(float(row["duration_s"]), abs=0.011)
    assert result.width / result.height == pytest.approx(float(row["upright_aspect"]), abs=0.002)
    assert result.warning is None
    (best,) = result.highlights
    assert 0 <= best.start_s < best.end_s <= result.duration_s
    height, width, _ = play((tmp_path / best.preview).read_bytes())[0][0].shape
    assert width / height == pytest.approx(float(row["upright_aspect"]), rel=0.015)
