"""Computes detection metrics and writes evaluation reports."""
