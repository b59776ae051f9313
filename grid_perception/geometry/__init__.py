"""Poses, transforms, camera models, geodesy and triangulation, after REP 103 and REP 105."""
