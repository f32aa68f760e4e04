"""A hotel's room service and its kitchen. Run it with `python -m examples.hotel`."""
