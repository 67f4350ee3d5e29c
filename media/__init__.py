"""Decoding and preview encoding."""
