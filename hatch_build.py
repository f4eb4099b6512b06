"""Compile the kernels into a wheel or an editable install. If that fails, go on without them."""

import os
import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension

PACKAGE = "latentmtl/_numerics/compiled"
# No -march: the sources hold a version for each instruction set, and choose one when they load.
# No -ffast-math: NaN is how a matrix that is not positive definite shows.
FLAGS = ["-O2", "-ftree-vectorize", "-fpeel-loops", "-fno-math-errno", "-ffp-contract=fast", "-g0"]


def compile_kernels(sources: Path, folder: str) -> Path:
    """Build the extension module in a folder, and return its path."""
    checksum = runpy.run_path(str(sources / "checksum.py"))["checksum"](sources)
    extension = Extension(
        "_kernels",
        sorted(map(str, sources.glob("*.c"))),
        define_macros=[("CHECKSUM", str(checksum))],
        extra_compile_args=FLAGS,
        libraries=["m"],
    )
    command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = folder
    command.ensure_finalized()
    command.run()
    return Path(command.get_ext_fullpath("_kernels"))


class KernelsHook(BuildHookInterface):
    """Hatch's hook for the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile, and put the result in the wheel or beside the sources."""
        self._folder = tempfile.mkdtemp()
        sources = Path(self.root, "src", PACKAGE)
        try:
            built = compile_kernels(sources, self._folder)
        except Exception as error:  # A missing compiler, headers or linker each fail differently.
            self.app.display_warning(f"The kernels were not compiled, so NumPy will serve: {error}")
            return
        if version == "editable":  # In one step, since another process may be importing it.
            os.replace(shutil.copy(built, sources / f"{os.getpid()}.so"), sources / built.name)
        else:
            build_data["force_include"][str(built)] = f"{PACKAGE}/{built.name}"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Remove what the compiler left."""
        shutil.rmtree(self._folder)
