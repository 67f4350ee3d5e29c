"""Backbones and networks: tensors in, tensors out."""
