name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # Debian has Chromium as a plain package, and this image has the Node that the front end needs.
    container: node:20-bookworm
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq python3-venv libgl1 libglib2.0-0 libgomp1
      # Installs the remaining programs, then runs nox.
      - run: bash .ci/run
