"""Strand defect detection."""
