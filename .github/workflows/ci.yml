name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }} ${{ matrix.django }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: test }
          - { target: matrix, django: "5.2" }
          - { target: matrix, django: "6.0" }
          - { target: matrix, django: "6.1" }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One test runs the last release beside this version.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.12
            3.13
      - name: Install the servers that the tests start
        run: |
          sudo apt-get update
          sudo apt-get install --yes gettext mariadb-server nginx postgresql redis-server
          # Ubuntu's profile would keep MariaDB out of the tests' temporary folders.
          sudo apparmor_parser --remove /etc/apparmor.d/*{mysqld,mariadbd} || true
      - run: make ${{ matrix.target }} NOX_ARGS="-t django${{ matrix.django }}"
