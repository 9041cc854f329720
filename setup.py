"""Build the package from the metadata in settings.ini, after checking that its dependencies exist for this platform."""

import platform
import sys
import sysconfig
from configparser import ConfigParser
from pathlib import Path

config = ConfigParser(default_section="none")
config.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
meta = config["DEFAULT"]

NEWEST_PINNED = "3.14"  # The newest Python for which all of constraints.txt has wheels


def numbers(version):
    return tuple(int(part) for part in version.split(".")[:2])


def obstacle(pinned):
    """Why the dependencies cannot be installed here, and what to do. pip would only list their versions."""
    python, system, machine = platform.python_version(), platform.system(), platform.machine()
    libc, libc_version = platform.libc_ver()
    if pinned and not numbers(meta["min_python"]) <= numbers(python) <= numbers(NEWEST_PINNED):
        return (
            f"make needs Python {meta['min_python']} to {NEWEST_PINNED}, and this is {python}. "
            f"Name another, as in `make install PYTHON=python{NEWEST_PINNED}`."
        )
    if sys.maxsize < 2**32:
        return "torch has no build for 32 bits. Use a 64-bit system and Python, such as the 64-bit Raspberry Pi OS."
    if (system, machine) == ("Darwin", "x86_64"):
        return "torch and OpenVINO no longer support Intel Macs. Use Linux, or on Apple silicon an arm64 Python."
    if sysconfig.get_platform() == "win-arm64":
        return "OpenVINO has no build for Windows on Arm. Use Linux in WSL."
    if machine == "aarch64" and libc == "glibc" and numbers(libc_version) < (2, 35):
        return f"OpenVINO on Arm needs glibc 2.35, and this is {libc_version}. Use Debian 12, Ubuntu 22.04 or newer."
    return None


def check(pinned=False):
    """End with one line where llmcam cannot be installed: with `pinned`, at the versions in constraints.txt."""
    if reason := obstacle(pinned):
        sys.exit(f"llmcam cannot be installed here: {reason}")


if __name__ == "__main__":
    from setuptools import find_packages, setup

    check()
    setup(
        version=meta["version"],
        description=meta["description"],
        keywords=meta["keywords"],
        license_expression=meta["license"],
        python_requires=f">={meta['min_python']}",
        packages=find_packages(include=[meta["lib_name"], f"{meta['lib_name']}.*"]),
        include_package_data=False,
        package_data={meta["lib_name"]: ["py.typed", "app/static/*", "llm/local/adapter.safetensors"]},
        install_requires=meta["requirements"].split(),
        extras_require={name: packages.split() for name, packages in config["extras"].items()},
        entry_points={"console_scripts": meta["console_scripts"].split()},
    )
