"""The examples in the README and the docs, run as a newcomer would: from a built wheel, outside the checkout.

They share one service, so run in the order of `PAGES`. Servers that they name are replaced by the tests' own.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest
from footage import montage, require, scene
from PIL import Image
from pyarrow import parquet, table
from running import free_port, kill_family

from reelpick.cli import make_parser

ROOT = Path(__file__).parents[1]
PAGES = ["../README", "usage", "integrating", "service", "kafka", "training", "operating", "gpu", "benchmarks"]
# Lines that are not run here, and why. A `reelpick` command among them must still parse, and a script must exist.
NOT_RUN = {
    "make ": "they install and test, or need a GPU",
    "uv pip install": "it needs the network",
    "reelpick serve": "the fixture runs it",
    "reelpick tables": "test_training.py runs it, on features that need no C3D",
    "serve deploy": "test_cluster.py deploys that file",
    "python benchmarks/": "they measure",
    "pytest ": "it is this suite",
    "reelpick evaluate phd-gifs": "test_evaluation.py reads those labels",
    "reelpick evaluate summe": "test_evaluation.py reads those labels",
}
# Put after a command's name, to keep it short. The models are not worth promoting, so that is forced.
ADDED = {"reelpick train": "--epochs=1", "reelpick models promote": "--force", "--arch dual": "--scale=0.05"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` of an environment that has reelpick from a wheel, and borrows only the packages that it needs."""
    folder = tmp_path_factory.mktemp("install")
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*-data"))
    uv = [require("uv"), "--quiet", "--offline", "--no-config"]
    subprocess.run(
        [*uv, "build", "--wheel", "--no-build-isolation", f"--python={sys.executable}"],
        cwd=folder / "source",
        check=True,
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    (wheel,) = (folder / "source" / "dist").glob("*.whl")
    subprocess.run(
        [*uv, "pip", "install", "--no-deps", "--compile-bytecode", f"--python={folder}/env", wheel], check=True
    )
    shutil.rmtree(folder / "source")
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "env" / "bin"


@pytest.fixture(scope="module")
def home(tmp_path_factory, mixed):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("home")
    for name in ("uploads", "videos", "surfing-videos"):
        (folder / name).mkdir()
        shutil.copy(mixed, folder / name / "match.mp4")
    shutil.copy(mixed, folder / "match.mp4")
    montage(folder / "videos" / "past.mp4", [("cartoon", 0, 1)])
    for name, start_s in {"goal": 0, "save": 1}.items():
        first, *rest = map(Image.fromarray, scene("cartoon", start_s, 0.4))
        first.save(folder / f"{name}.gif", save_all=True, append_images=rest, duration=40)
    for name in ("gifs", "training", "validation", "testing", "labelled"):
        rows = [f"past,0,1,{name}{user},1,False\nmatch,4,2,{name}{user},9.6,True\n" for user in range(4)]
        (folder / f"{name}.csv").write_text("youtubeId,start,duration,user_id,video_duration,is_last\n" + "".join(rows))
    (folder / "videos.csv").write_text(f"video_id,uri\nold,{folder}/uploads/match.mp4\n")
    gifs = {"user_id": [1, 2, 3], "gif_id": [1] * 3, "video_id": ["match"] * 3, "start_s": [4] * 3, "end_s": [6] * 3}
    parquet.write_table(table(gifs), folder / "gifs.parquet")
    return folder


@pytest.fixture(scope="module")
def newcomer(installed, home, kafka, postgres, s3):
    """Starts the service as kafka.md does, and gives a function that runs an example."""
    port, database, (files, _, query) = free_port(), postgres.new_database(), s3.new_bucket().partition("?")
    ours = {
        "127.0.0.1:8000": f"127.0.0.1:{port}",
        "127.0.0.1:9092": kafka.address,
        "/srv/uploads": str(home / "uploads"),
        "postgresql://reelpick@db/reelpick": database,
        "postgresql://reelpick@db/new": postgres.new_database(),
        "'s3://bucket/reelpick?region=eu-west-1'": f"'{files}/live?{query}'",
        "s3://backups/2027-01-31": f"'{files}/backup?{query}'",
        "s3://bucket/new": f"'{files}/new?{query}'",
    }
    environment = os.environ | {
        "PATH": f"{installed}:{os.environ['PATH']}",
        "no_proxy": "*",
        "REELPICK_PORT": str(port),
    }
    environment |= {
        "REELPICK_KAFKA": kafka.address,
        "REELPICK_KAFKA_PREFIX": kafka.new_prefix(),
        "REELPICK_KAFKA_PARTITIONS": "1",
    }
    environment.pop("PYTHONPATH", None)

    def run(language, text):
        for theirs, local in ours.items():
            text = text.replace(theirs, local)
        assert not re.search(r"://(?!(key:secret@test|reelpick@127|127))", text), "it names a server that is not ours"
        command = ["python", "-c", text] if language == "python" else ["bash", "-euo", "pipefail", "-c", text]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{text}\n{done.stdout}{done.stderr}"
        return done.stdout

    command = ["reelpick", "serve", "--allow", home / "uploads", "--dashboard-port=0", "--log-level=warning"]
    with subprocess.Popen(command, cwd=home, env=environment, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert any("is ready" in line for line in service.stdout)
            run.url = f"http://127.0.0.1:{port}"
            yield run
        finally:
            kill_family(service.pid)


def examples(page):
    return re.findall(
        r"^```(sh|python)\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL | re.MULTILINE
    )


def runnable(script):
    lines = []
    for line in script.replace("\\\n", " ").splitlines():
        if not line.startswith(tuple(NOT_RUN)):
            for words, more in ADDED.items():
                line = line.replace(words, f"{words} {more}")
            lines.append(line)
            continue
        program, first, *rest = shlex.split(line.removesuffix("&"), comments=True)
        if program == "reelpick":
            make_parser().parse_args([first, *rest])
        assert program not in ("python", "pytest") or (ROOT / first).exists()
        assert program != "make" or re.search(rf"^{first}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    return "\n".join(lines)


def test_the_wheel_has_the_schemas_and_the_page(newcomer, installed):
    assert newcomer("python", "import reelpick; print(reelpick.__file__)").startswith(str(installed.parent))
    for path in ["", *(f"web/{each.name}" for each in (ROOT / "services" / "web").iterdir())]:
        assert httpx.get(f"{newcomer.url}/{path}", trust_env=False).status_code == 200
    assert len(list(installed.parent.glob("lib/*/site-packages/reelpick/schemas/*.avsc"))) == 6


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(newcomer, home, page):
    printed = "".join(newcomer(kind, text if kind == "python" else runnable(text)) for kind, text in examples(page))
    expected = {
        "../README": "match-1.gif",
        "usage": '"because": ["',
        "integrating": ".webp?expires=",
        "service": '"personalised":true',
        "kafka": "gifs applied: 3, refused: 0",
        "training": "is live",
        "operating": "restored",
    }
    assert expected.get(page, "") in printed


def test_every_page_with_examples_is_run_and_every_link_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert {page.stem for page in pages[1:] if examples(page.stem)} == set(PAGES[1:])
    for page in pages:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in {
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            }, (page.name, anchor)


@pytest.mark.parametrize(
    "command", [["detect", "match.mp4"], ["serve", "--data=new", "--dashboard-port=0"]], ids=["detect", "serve"]
)
def test_with_no_network_and_no_backbone_the_error_says_what_to_do(installed, home, tmp_path, command):
    nowhere = {
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    environment = os.environ | nowhere | {"HF_HUB_OFFLINE": "0", "no_proxy": "*", "REELPICK_PORT": str(free_port())}
    done = subprocess.run([installed / "reelpick", *command], cwd=home, env=environment, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "hf download facebook/dinov2-base" in line, "--backbone" in line) == (2, True, True)
