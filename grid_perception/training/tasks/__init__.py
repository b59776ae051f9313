"""Implements the training procedure of each task."""
