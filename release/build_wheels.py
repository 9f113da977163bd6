"""build_wheels.py [PLATFORM ...]: cross-compile wheels into dist/, and check their tags."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from platforms import DIST, PLATFORMS, ROOT, ZIG, Platform, chosen, run

PYTHON = (sys.executable, "-m")
# Unless told otherwise, Zig adds debugging data, keeps frame pointers and turns -O3 into -O2.
ZIG_FLAGS = "-g0 -fomit-frame-pointer -Xclang -O3"
# The C library that Zig links to may lack what a distribution's GCC calls by default.
GCC_FLAGS = "-U_FORTIFY_SOURCE"


def cmake_settings(target: Platform) -> dict[str, str]:
    settings = {"CMAKE_SYSTEM_NAME": target.system, "MANYFIT_REQUIRE_C": "ON"}
    settings["CMAKE_SHARED_LINKER_FLAGS"] = "-s"
    if not target.gcc:
        return settings | {
            "CMAKE_C_COMPILER": f"{ZIG};cc;-target;{target.zig}",
            "CMAKE_C_FLAGS": ZIG_FLAGS,
            # The library's name is right as it is linked, so Apple's tool has nothing to do.
            "CMAKE_INSTALL_NAME_TOOL": shutil.which("true"),
        }
    if target.zig:
        # If Zig's own helpers were linked in, their memcpy and exp would displace the C library's.
        helpers = run(target.gcc, "-print-libgcc-file-name").strip()
        settings["CMAKE_C_CREATE_SHARED_LIBRARY"] = (
            f"{ZIG} cc -target {target.zig} -shared <LINK_FLAGS> -Wl,--no-undefined "
            f"<SONAME_FLAG><TARGET_SONAME> -o <TARGET> <OBJECTS> {helpers} <LINK_LIBRARIES>"
        )
    return settings | {"CMAKE_C_COMPILER": target.gcc, "CMAKE_C_FLAGS": GCC_FLAGS}


def build(target: Platform) -> None:
    for old in DIST.glob(f"*-{target.tag}.whl"):
        old.unlink()
    settings = {f"cmake.define.{name}": value for name, value in cmake_settings(target).items()}
    settings["wheel.tags"] = f"py3-none-{target.tag}"
    settings["install.strip"] = "false"  # The linker has done so, and knows the format.
    # Platforms with one compiler share their object files.
    settings["build-dir"] = f"build/release/{target.gcc or target.zig}"
    options = [f"--config-setting={name}={value}" for name, value in settings.items()]
    run(*PYTHON, "build", "--wheel", "--no-isolation", "--outdir", DIST, *options, ROOT)


def fit_to_musl(wheel: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run(*PYTHON, "wheel", "unpack", "--dest", folder, wheel)
        (files,) = Path(folder).iterdir()
        # JAX has no build for musl, and no environment marker tells musl from glibc.
        (metadata,) = files.glob("*.dist-info/METADATA")
        metadata.write_bytes(re.sub(rb"Requires-Dist: jax>.*\n", b"", metadata.read_bytes()))
        # The tag promises Alpine's name for the C library.
        library = files / "manyfit_kernels/lib/libmanyfit.so"
        run("patchelf", "--replace-needed", "libc.so", "libc.musl-x86_64.so.1", library)
        run(*PYTHON, "wheel", "pack", "--dest-dir", DIST, files)


def audit(target: Platform) -> None:
    """The library needs no newer symbol, and no other library, than its tag promises.

    An older tag is wrong too: it means that glibc's fast memcpy is no longer the one in use.
    """
    report = run(*PYTHON, "auditwheel", "show", "--json", target.wheel())
    if json.loads(report)["overall_tag"] != target.tag:
        raise SystemExit(f"{target.tag} is not what auditwheel finds: {report}")


if __name__ == "__main__":
    for name in chosen(sys.argv[1:]):
        target = PLATFORMS[name]
        build(target)
        if target.tag.startswith("musllinux"):
            fit_to_musl(target.wheel())
        if target.system == "Linux":
            audit(target)
        print(target.wheel().relative_to(ROOT), flush=True)
