# Builds the wheels for a tag, and tries each.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheel:
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.9", "3.10", "3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: tools/wheel ${{ matrix.python }}
      - run: |
          python -m pip install dist/*.whl numpy pytest
          python -m pip install torch
          python -m pytest tests/python/test_versions.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.machine }}-${{ matrix.python }}
          path: dist/*.whl
