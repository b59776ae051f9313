"""Rendering code shared by all synthetic scenes."""
