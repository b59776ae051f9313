"""Exports networks to ONNX and quantises them."""
