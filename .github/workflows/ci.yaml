name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
      - run: bash .ci/run
        env:
          # Ubuntu's own Chromium is a snap, which cannot read the tests' files.
          CHROMIUM: /usr/bin/google-chrome

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag stowage .
      - name: Start it by each of kube-scheduler's paths
        run: |
          for folder in "" / /bin/ /usr/bin/ /usr/local/bin/; do
            docker run --rm --entrypoint "${folder}kube-scheduler" stowage --version
          done

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: make package
