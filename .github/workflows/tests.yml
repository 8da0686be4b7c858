name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          # The compiled engine is in pip's cache, under a key of its options and processor.
          cache: pip
          cache-dependency-path: pyproject.toml
      # These run in bash on Linux and macOS, and in PowerShell on Windows, as the README's commands do.
      - run: scripts/setup
        env:
          PYTHON: python
      - run: scripts/test
      - if: runner.os == 'Linux'
        run: scripts/lint
