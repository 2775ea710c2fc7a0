"""The commands and code in the current and the released docs. A block that cannot run here is marked `console`."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest
from helpers import ROOT

import dgtune
from dgtune.config.sweep_file import read_sweep_file

RELEASED_COMMIT = "7853cb2"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Its commands need data from ../shared, and deployment/test_own_data.py runs them.
EXCLUDED_PAGES = ("own-data.md",)


def find_blocks(language, pages):
    texts = [page.read_text() for page in pages if page.name not in EXCLUDED_PAGES]
    return [block for text in texts for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The released README, docs and examples."""
    directory = tmp_path_factory.mktemp("release")
    command = f"git -C '{ROOT}' archive {RELEASED_COMMIT} README.md docs examples | tar -x"
    subprocess.run(command, shell=True, cwd=directory, check=True)
    return directory


def test_the_current_and_the_released_commands_run(release, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in "plain_tune.py", "spectral_decoupling.py", "spectral-decoupling.yaml":
        # Otherwise the released example needs a run of its own.
        assert (ROOT / "examples" / name).read_text() == (release / "examples" / name).read_text()

    def run(*command):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, f"{command}\n{process.stdout}{process.stderr}"
        return process.stdout

    run("dgtune", "run", "--steps", "20", "--eval-every", "10")
    pages = [*PAGES, *sorted(release.rglob("*.md"))]
    commands = dict.fromkeys(
        line for block in find_blocks("sh", pages) for line in block.replace("\\\n", "").splitlines()
    )
    output = "".join(run("sh", "-ec", command) for command in commands)
    output += "".join(run(sys.executable, "-c", block) for block in dict.fromkeys(find_blocks("python", pages)))
    output += run("dgtune", "compare", "runs/demo", "--plugin", release / "examples/study/ablations.py")
    assert "SpectralDecoupling" in output and "selection-only" in output and "Complete." in output
    assert re.search(r"Selected step \d+ of .*lr.*\nPruned [1-7] of 8 trials", output)


def test_the_current_and_the_released_sweep_files_are_valid(release, tmp_path):
    for index, block in enumerate(find_blocks("yaml", [*PAGES, *release.rglob("*.md")])):
        (tmp_path / f"{index}.yaml").write_text(block)
    paths = [*tmp_path.iterdir(), *ROOT.glob("examples/**/*.yaml"), *release.rglob("*.yaml")]
    assert all(read_sweep_file(path).dataset for path in paths)


@pytest.mark.parametrize("name", dgtune.__all__)
def test_the_api_is_in_the_reference_and_has_docstrings(name):
    value = getattr(dgtune, name)
    assert f"`{name}" in (ROOT / "docs/api.md").read_text() and value.__doc__
    if inspect.isfunction(value):
        assert "Args:" in value.__doc__ and re.search("Returns:|Yields:", value.__doc__)
        examples = doctest.DocTestParser().get_examples(value.__doc__)
        assert examples
        for example in examples:
            compile(example.source, name, "exec")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
