"""Find the items of benchmarks in pages."""
