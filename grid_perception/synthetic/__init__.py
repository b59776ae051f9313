"""Synthetic data generators for training, the demo and tests."""
