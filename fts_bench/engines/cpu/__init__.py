"""The zero-skipping SIMD engine."""
