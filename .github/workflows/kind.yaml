name: kind

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # for the upgrade from the first release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make test-kind

  replay:
    name: ${{ matrix.pods }} pods
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - pods: virtual
            options: --max-pods 1000
          - pods: burning
            options: --max-pods 50 --burn
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install, with the CPU build of PyTorch
        run: |
          pip install --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
          pip install --constraint constraints.txt .
      - run: cpushare replay --cluster kind ${{ matrix.options }} --load 1.4 --policy stock --policy cpushare --out out
      - name: Every job finished, and no node was over capacity
        run: >-
          jq --exit-status '.policies | [.stock, .cpushare]
          | all(.jobs > 0 and .jobs_finished == .jobs and .capacity_violations == 0)' out/results.json
      - name: No cluster is left
        run: test -z "$(docker ps --all --quiet --filter label=io.x-k8s.kind.cluster)"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: replay-${{ matrix.pods }}
          path: out
