"""Builds the package `mine`, whose dependencies are known only once its setup.py has run."""

import runpy
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    needs = "".join(f"Requires-Dist: {need}\n" for need in runpy.run_path("setup.py")["needs"])
    files = {
        "mine.py": Path("mine.py").read_text(),
        "mine-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: mine\nVersion: 1\n{needs}",
        "mine-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files["mine-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in [*files, "mine-1.dist-info/RECORD"])
    with zipfile.ZipFile(Path(wheel_directory, "mine-1-py3-none-any.whl"), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return "mine-1-py3-none-any.whl"


build_editable = build_wheel
