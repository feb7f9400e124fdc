"""Compile the kernels into the wheel, so that no fit waits for a compiler."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An empty stand-in for the package lets its kernels be imported without its dependencies.
        sys.modules["betahat"] = ModuleType("betahat")
        sys.modules["betahat"].__path__ = [str(Path(self.root, "src", "betahat"))]
        from betahat._kernels.objects import FOLDER, compile_module, file_name

        modules = [
            ".".join(path.relative_to(FOLDER).with_suffix("").parts)
            for path in FOLDER.rglob("*.py")
            if "@kernel" in path.read_text(encoding="utf-8").splitlines()
        ]
        built = FOLDER / "built"  # An editable install reads the files from here too.
        shutil.rmtree(built, ignore_errors=True)
        built.mkdir()
        with ThreadPoolExecutor(4) as pool:
            for module, contents in zip(modules, pool.map(compile_module, modules), strict=True):
                (built / file_name(module)).write_bytes(contents)
        build_data["artifacts"].append("src/betahat/_kernels/built")
        # The code needs no particular Python, and nothing newer than C99's library.
        platform = next(tag.platform for tag in sys_tags() if "manylinux" not in tag.platform)
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
