"""Build the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

config = ConfigParser(default_section="none")
config.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
meta = config["DEFAULT"]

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
