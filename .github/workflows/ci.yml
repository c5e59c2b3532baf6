# Runs the stages of .ci/run in Debian 12, the system that tools/toolchain supports.
name: CI

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

# The Rust release of each image is the rust-version of Cargo.toml.
jobs:
  lint:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/installers
      - run: rustup component add clippy rustfmt
      - run: .ci/run lint
      - name: Check the dependencies for security advisories
        run: |
          exports=$(tools/toolchain lint)
          eval "$exports"
          cargo deny --locked check advisories

  test:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run test

  real-tools:
    # This job installs several CUDA and HIP toolchains, so it runs only weekly and on request.
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      # The tests of a full or read-only disk mount a tmpfs in a new mount namespace.
      options: --privileged
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/installers
      - run: .ci/run real-tools
