"""What runs the executor: Celery workers, or threads of the calling process."""
