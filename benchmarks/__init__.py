"""Benchmarks the product and its alternatives. docs/performance.md describes each benchmark."""
