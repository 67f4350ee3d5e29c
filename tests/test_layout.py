import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ["api", "services", "pipelines", "storage", "models", "media", "schemas"]


def test_a_folder_imports_only_from_those_below_it():
    found = set()
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*.py"):
            imported = re.findall(r"^\s*(?:from|import) reelpick\.?(\w*)", path.read_text(), re.MULTILINE)
            found |= {(folder, name if name in FOLDERS else "api") for name in imported}
    assert ("services", "pipelines") in found
    assert {(user, used) for user, used in found if FOLDERS.index(used) < FOLDERS.index(user)} == set()
