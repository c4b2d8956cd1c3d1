name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [lint, arm64, macos, test, test-cluster, test-vm, soak]
    steps:
      # The upgrade test builds the last release from the history.
      - uses: actions/checkout@v5
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: actions/setup-go@v6
        with: {go-version-file: go.mod, cache: false}
      - if: startsWith(matrix.target, 'test')
        uses: mamba-org/setup-micromamba@v2
      # The root file systems in the tool cache are left out, since a cache cannot keep their owners.
      - uses: actions/cache@v4
        with:
          path: |
            ~/go/pkg/mod
            ~/.cache/go-build
            ~/.cache/sluice/*-v[0-9]*
          key: ${{ matrix.target }}-${{ hashFiles('go.sum', 'hack/versions.sh', 'hack/build-runsc.sh', 'hack/gvisor/**') }}
          restore-keys: ${{ matrix.target }}-
      # Sandboxes need root, and root needs this user's tools and caches.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" make ${{ matrix.target }}
      - name: Let the cache read what root wrote
        run: |
          shopt -s nullglob
          sudo chown -R "$USER" ~/go ~/.cache/go-build ~/.cache/sluice/*-v[0-9]*

  release:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-go@v6
        with: {go-version-file: go.mod, cache: false}
      # As root, the target installs the cross compiler by itself.
      - run: sudo env "PATH=$PATH" GOFLAGS=-trimpath make dist "VERSION=$GITHUB_REF_NAME"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/sluice-*.tar.gz dist/SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
