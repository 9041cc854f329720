"""`make install` with a stand-in for pip, and the platforms on which the dependencies do not exist."""

import os
import runpy
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
needs_make = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("make"), reason="needs make on Linux")

PYTHON = f"""#!/bin/sh
case "$*" in
  *"pip install"*--index-url*) echo "$*" >> pip.log; exit $PIP_STATUS;;
  *"pip install"*) echo "$*" >> pip.log;;
  *libcuda*) exit $CUDA_STATUS;;
  *cv2*) ;;
  *) exec "{sys.executable}" "$@";;
esac
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    """`make(index)` runs `make install` in a copy. The index `cpu` answers, and any other is not found."""
    for name in "Makefile", "setup.py", "settings.ini", "constraints.txt":
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "cpu" / "torch").mkdir(parents=True)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def run(index, *words, **variables):
            url = index and f"http://127.0.0.1:{server.server_port}/{index}"
            env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PIP_STATUS": "0", "CUDA_STATUS": "1"}
            command = ["make", "-s", "install", f"TORCH_INDEX={url}", *words]
            return subprocess.run(
                command, cwd=tmp_path, env=env | variables, capture_output=True, text=True, timeout=120
            )

        yield run
        server.shutdown()


@needs_make
@pytest.mark.parametrize(
    ("system", "index", "variables", "tries_cpu", "says"),
    [
        ("Linux", "cpu", {}, True, "taking torch's CPU build"),
        ("Linux", "blocked", {}, False, "cannot be reached: taking the usual build"),
        ("Linux", "cpu", {"PIP_STATUS": "1"}, True, "could not be installed: taking the usual build"),
        ("Linux", "cpu", {"CUDA_STATUS": "0"}, False, ""),
        ("Linux", "", {}, False, ""),
        ("Darwin", "cpu", {}, False, ""),
    ],
)
def test_make_takes_the_cpu_build_where_it_can(make, tmp_path, system, index, variables, tries_cpu, says):
    script(tmp_path / ".venv" / "bin" / "python", PYTHON)
    script(tmp_path / "bin" / "uname", f"#!/bin/sh\necho {system}\n")
    result = make(index, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    assert says in result.stdout and bool(says) == bool(result.stdout)
    *first, last = (tmp_path / "pip.log").read_text().splitlines()
    assert [line.endswith("/cpu torch torchvision") for line in first] == [True] * tries_cpu
    assert "-e .[" in last and "index" not in last


@needs_make
@pytest.mark.parametrize("version", ["3.9.2", "3.15.0"])
def test_make_refuses_a_python_without_wheels_before_it_makes_anything(make, tmp_path, version):
    pretend = f"import platform; platform.python_version = lambda: '{version}'"
    script(tmp_path / "bin" / "other", f'#!/bin/sh\n[ "$1" = -Bc ] && exec "{sys.executable}" -Bc "{pretend}; $2"\n')
    result = make("cpu", "PYTHON=other")
    assert result.returncode and f"this is {version}. Name another" in result.stderr.splitlines()[0]
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(
    ("system", "machine", "tag", "bits", "glibc", "says"),
    [
        ("Linux", "x86_64", "linux-x86_64", 64, "2.31", None),
        ("Linux", "aarch64", "linux-aarch64", 64, "2.36", None),
        ("Darwin", "arm64", "macosx-11.0-universal2", 64, "", None),
        ("Windows", "AMD64", "win-amd64", 64, "", None),
        ("Windows", "ARM64", "win-amd64", 64, "", None),  # An x64 Python, emulated
        ("Linux", "aarch64", "linux-aarch64", 64, "2.31", "glibc 2.35"),
        ("Linux", "aarch64", "linux-aarch64", 32, "2.36", "64-bit"),  # The 32-bit Pi OS has a 64-bit kernel
        ("Darwin", "x86_64", "macosx-11.0-universal2", 64, "", "Intel Macs"),
        ("Windows", "ARM64", "win-arm64", 64, "", "Windows on Arm"),
    ],
)
def test_a_platform_without_wheels_gets_one_line(monkeypatch, system, machine, tag, bits, glibc, says):
    check = runpy.run_path(str(ROOT / "setup.py"))["check"]
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("platform.libc_ver", lambda: (glibc and "glibc", glibc))
    monkeypatch.setattr("sysconfig.get_platform", lambda: tag)
    monkeypatch.setattr("sys.maxsize", 2 ** (bits - 1) - 1)
    if says:
        with pytest.raises(SystemExit, match=f"^llmcam cannot be installed here: .*{says}.*$"):
            check()
    else:
        check()
