"""The package as a user gets it."""

import ipaddress
import json
import re
import shutil
import site
import subprocess
import sys
import venv

import pytest
from helpers import ROOT, find_program, run_dgtune

# The product must stay on loopback without the variables that conftest.py sets.
WITHOUT_TEST_ENVIRONMENT = [
    "env",
    "-u",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "-u",
    "RAY_USAGE_STATS_ENABLED",
    "-u",
    "MLFLOW_DISABLE_TELEMETRY",
]


def install_package(source, directory):
    """A new environment with only `source` in it, borrowing this one's dependencies but not its dgtune."""
    venv.create(directory)
    pip = [sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", "--quiet", "--no-deps"]
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    subprocess.run([*pip, "--no-build-isolation", "--ignore-installed", source], check=True, cwd=directory)
    location = subprocess.check_output(
        [directory / "bin/python", "-c", "import dgtune; print(dgtune.__file__)"], text=True
    )
    assert location.startswith(str(directory))
    return packages / "dgtune"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A short demo from a wheel, traced, in a directory that has a models.py and a data/ of its own."""
    base = tmp_path_factory.mktemp("install")
    (clone := base / "clone").mkdir()
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    for name in ("tuning", "models", "data"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for step in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        subprocess.run([find_program("git"), *step.split()], cwd=clone, check=True)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=clone, check=True, capture_output=True
    )
    install_package(next(clone.glob("dist/*.whl")), base / "wheel")

    (project := base / "project").mkdir()
    (project / "data").mkdir()
    for name in ("models.py", "data/__init__.py", "tuning.py"):
        (project / name).write_text("raise SystemExit('the user\\'s own module was imported')")
    (home := base / "home").mkdir()
    trace = [
        find_program("strace"),
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=bind,connect,sendto,sendmsg",
        "-o",
        base / "trace",
    ]
    environment = [*WITHOUT_TEST_ENVIRONMENT, f"HOME={home}", f"PATH={base / 'wheel/bin'}:/usr/bin:/bin"]
    return base, run_dgtune("run", "--trials", 2, "--steps", 60, cwd=project, prefix=[*trace, *environment])


def test_the_demo_runs_from_a_wheel_and_prints_no_ray_output(demo):
    base, (_, out, err) = demo
    assert out.startswith("Best model") and re.search(r"accuracy +ce-mmd +invariance.*\n.*\nIRM .*\nVREx ", out)
    expected_pattern = r"runs/demo: 4 trials|\[\d/4, |4/4 trials|The report is|  dgtune |Updating MLflow|$"
    expected_pattern += r"|The held-out accuracy, [\d.]+%, is below the majority class's"
    assert [line for line in err.splitlines() if not re.match(expected_pattern, line)] == []
    assert [path.name for path in (base / "home").iterdir() if "ray" in path.name] == []


def test_a_local_run_listens_on_and_connects_to_loopback_only(demo):
    trace = (demo[0] / "trace").read_text()
    calls = re.findall(r'(bind|connect|send\w+)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace)
    assert {"bind", "connect"} <= {call for call, _ in calls}
    addresses = {(call, ipaddress.ip_address(text.removeprefix("::ffff:"))) for call, text in calls}
    assert {(call, str(address)) for call, address in addresses if not address.is_loopback} == set()


def test_a_git_url_installs_the_same_files(demo):
    base = demo[0]

    def read_files(package):
        return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.*") if path.suffix != ".pyc"}

    from_git = read_files(install_package(f"git+{(base / 'clone').as_uri()}", base / "git"))
    assert from_git == read_files(next((base / "wheel").glob("lib/*/site-packages/dgtune")))
    assert len([name for name in from_git if name.suffix == ".py"]) == sum(
        len(list((ROOT / name).rglob("*.py"))) for name in ("tuning", "models", "data")
    )
    result = run_dgtune(
        "compare", "runs/demo", "--format", "json", cwd=base / "project", env={"PATH": str(base / "git/bin")}
    )
    assert {selection["algorithm"] for selection in json.loads(result.out)["selections"]} == {"IRM", "VREx"}
