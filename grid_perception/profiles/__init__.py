"""Profiles and model settings."""
