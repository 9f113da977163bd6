# Builds a wheel on each platform itself and tests it there, which `make check-wheels` can only
# emulate. It publishes nothing: the wheels are kept as the run's artifacts.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  native:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15-intel, macos-15]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel~=4.4"
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: native-${{ matrix.os }}
          path: dist/*.whl

  cross:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install -y gcc-mingw-w64-x86-64-win32
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: cross
          path: dist/*

  # The cross-compiled wheels that a Linux machine cannot run, or runs only under wine.
  try-cross:
    needs: cross
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-2025, tag: win_amd64 }
          - { os: windows-11-arm, tag: win_arm64 }
          - { os: macos-15-intel, tag: macosx_11_0_x86_64 }
          - { os: macos-15, tag: macosx_11_0_arm64 }
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: cross
          path: dist
      - shell: bash
        run: |
          python -m pip install dist/*-${{ matrix.tag }}.whl
          manyfit info
          manyfit compare wine --backend c
