"""The platforms that get a wheel, and what builds each."""

import platform
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
ZIG = Path(find_spec("ziglang").origin).with_name("zig")


class Platform(NamedTuple):
    tag: str  # the wheel's
    system: str  # CMake's name for it
    triple: str  # uv's name for it
    zig: str | None  # the target for which Zig links, and compiles too unless `gcc` does
    gcc: str | None = None

    def wheel(self) -> Path:
        (found,) = DIST.glob(f"manyfit-*-{self.tag}.whl")
        return found


# Clang's AVX2 code is slower than GCC's, so GCC compiles for x86-64 wherever it can. On Linux, Zig
# then links, since it can do so against an older C library than the one on this machine.
_GCC = "x86_64-linux-gnu-gcc"
PLATFORMS = {
    "linux-x86_64": Platform(
        "manylinux_2_17_x86_64", "Linux", "x86_64-manylinux_2_28", "x86_64-linux-gnu.2.17", _GCC
    ),
    "musl-x86_64": Platform(
        "musllinux_1_2_x86_64", "Linux", "x86_64-unknown-linux-musl", "x86_64-linux-musl", _GCC
    ),
    "linux-aarch64": Platform(
        "manylinux_2_17_aarch64", "Linux", "aarch64-manylinux_2_28", "aarch64-linux-gnu.2.17"
    ),
    "windows-x86_64": Platform(
        "win_amd64", "Windows", "x86_64-pc-windows-msvc", None, "x86_64-w64-mingw32-gcc"
    ),
    "windows-aarch64": Platform(
        "win_arm64", "Windows", "aarch64-pc-windows-msvc", "aarch64-windows-gnu"
    ),
    "macos-x86_64": Platform(
        "macosx_11_0_x86_64", "Darwin", "x86_64-apple-darwin", "x86_64-macos.11.0"
    ),
    "macos-aarch64": Platform(
        "macosx_11_0_arm64", "Darwin", "aarch64-apple-darwin", "aarch64-macos.11.0"
    ),
}
NATIVE = f"linux-{platform.machine()}"


def chosen(names: list[str]) -> list[str]:
    """The platforms named on a command line, where "native" is this one and none means all."""
    names = [NATIVE if name == "native" else name for name in names]
    if unknown := set(names) - set(PLATFORMS):
        raise SystemExit(f"unknown: {', '.join(unknown)}. Choose from {', '.join(PLATFORMS)}.")
    return names or list(PLATFORMS)


def run(*command: object, **options: object) -> str:
    """What a command prints. If it fails, so does this program."""
    words = [str(word) for word in command]
    # Python does not start under wine unless all three of its streams are pipes.
    done = subprocess.run(words, input="", capture_output=True, text=True, timeout=1800, **options)
    if done.returncode:
        raise SystemExit(f"failed: {' '.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout
