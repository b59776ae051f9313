"""Build steps that pyproject.toml cannot express: read the version from package.xml, and bundle resources."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithResources(build_py):
    """Copies config/, msg/ and package.xml into the built package."""

    def run(self):
        """Build the package, and copy the resources unless the install is editable."""
        super().run()
        if not self.editable_mode:
            package_directory = Path(self.build_lib, "grid_perception")
            for directory_name in ("config", "msg"):
                shutil.copytree(directory_name, package_directory / directory_name, dirs_exist_ok=True)
            shutil.copy("package.xml", package_directory)


setup(
    version=ElementTree.parse("package.xml").findtext("version"),
    packages=find_packages(include=["grid_perception*"]),
    cmdclass={"build_py": BuildWithResources},
)
