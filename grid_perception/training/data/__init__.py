"""Reads labelled datasets and samples augmented training batches from them."""
