"""Measures the product beside stock Celery and Dramatiq. `./dev bench` runs it."""
