"""The root of all our errors, and those that the broker raises."""


class EnsembleError(Exception):
    """The base of every error that this library raises."""


class DefinitionError(EnsembleError, ValueError):
    """Something was defined wrongly. The message names the thing, the fault and the remedy."""


class InvalidRequest(EnsembleError, ValueError):
    """A request or a value cannot be stored: it is not JSON, is too large, or has a bad id."""


class BrokerUnavailable(EnsembleError, ConnectionError):
    """Redis, or the gateway in front of it, cannot be reached."""


class QueueFull(EnsembleError):
    """A queue is at its capacity, or Redis is out of memory. Submitting the same ids again is safe."""


class RequestConflict(EnsembleError):
    """A request id is in use for other work, or a job's state rules out what was asked."""


class JobNotFound(EnsembleError, LookupError):
    """No job has this id. It may have finished and expired."""


class ReviewClosed(EnsembleError):
    """A review was decided otherwise, has timed out, or does not exist."""
