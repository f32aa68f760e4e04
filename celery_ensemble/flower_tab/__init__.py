"""Flower, with an Ensembles tab."""

from .server import main

__all__ = ["main"]
