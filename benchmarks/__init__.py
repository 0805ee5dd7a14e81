"""Measures this broker beside its peers. Run `tox -e benchmarks -- --help`."""
