"""Puts the `manage` that PADDOCK_WHEEL_BINARY names into the wheel, and tags the wheel for it.

Without that variable, the wheel holds the package alone and suits every platform.
"""

import os
import re
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BINARY = os.environ.get("PADDOCK_WHEEL_BINARY")

ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
#: Those that Rust links to, of the libraries that a manylinux tag takes for granted.
SYSTEM_LIBRARY = re.compile(r"(lib(c|dl|gcc_s|m|pthread|rt|util)|ld-linux-[\w-]+)\.so\.\d")
OLDEST_GLIBC = (2, 17)
#: Not a number, but a feature that came with one.
GLIBC_FEATURES = {"ABI_DT_RELR": "2.36"}


# The number of its type parameters differs among releases of hatchling.
class AddManage(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return ["pyelftools>=0.31"] if BINARY else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if BINARY:
            build_data["shared_scripts"] = {BINARY: "manage"}
            build_data["tag"] = f"py3-none-{platform_tag(BINARY)}"
            build_data["pure_python"] = False


def platform_tag(binary: str) -> str:
    """From what the file itself needs, whichever machine packs it."""
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile
    from elftools.elf.gnuversions import GNUVerNeedSection

    libraries: list[str] = []
    versions: list[str] = []
    with open(binary, "rb") as file:
        elf = ELFFile(file)
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                libraries += (it.needed for it in section.iter_tags("DT_NEEDED"))  # type: ignore[attr-defined]
            elif isinstance(section, GNUVerNeedSection):
                versions += (it.name for _, needed in section.iter_versions() for it in needed)

    if elf["e_machine"] not in ARCHITECTURES:
        raise ValueError(f"{binary} is for {elf['e_machine']}, for which no tag is known here")
    if others := [name for name in libraries if not SYSTEM_LIBRARY.fullmatch(name)]:
        raise ValueError(f"{binary} needs {', '.join(others)}, which a wheel cannot count on")
    glibc = [_glibc_of(name) for name in versions if name.startswith("GLIBC_")]
    major, minor = max([OLDEST_GLIBC, *glibc])
    return f"manylinux_{major}_{minor}_{ARCHITECTURES[elf['e_machine']]}"


def _glibc_of(version: str) -> tuple[int, int]:
    name = version.removeprefix("GLIBC_")
    major, minor, *_ = GLIBC_FEATURES.get(name, name).split(".")
    return int(major), int(minor)
