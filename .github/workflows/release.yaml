name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
    runs-on: ${{ matrix.runner }}
    # A binary needs at most the glibc that it was linked with, and this one's is older than the runner's.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked --package stowage-scheduler
      - name: Check that the tag is the version
        run: test "$(target/release/stowage --version)" = "stowage ${GITHUB_REF_NAME#v}"
      - run: tar -czf "stowage-$GITHUB_REF_NAME-$PLATFORM.tar.gz" LICENSE README.md -C target/release stowage
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: stowage-*.tar.gz

  draft:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: helm package config/chart --destination dist
      - run: sha256sum -- * > ../SHA256SUMS
        working-directory: dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
