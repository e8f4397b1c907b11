"""Failures that are the user's to fix. Anything else that is raised is a bug."""


class RankmillError(Exception):
    exit_code = 2


class ConfigError(RankmillError):
    """A setting, a feature definition or an expectation suite is wrong."""


class InputError(RankmillError):
    """A log file cannot be used."""


class RequestError(RankmillError, ValueError):
    """A request to the reranker is malformed or too large. `status` is its HTTP status."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status


class StoreError(RankmillError):
    """The tables or the model registry cannot be read or written."""


class StoreFormatError(StoreError):
    """A table was written by another release of rankmill, or by something else."""


class ServiceError(RankmillError):
    """A server that `rankmill up` runs cannot be kept running."""


class GroupOrderError(RankmillError):
    """The arrays about to be trained on are not the lists that Spark wrote."""

    exit_code = 3


_LASTING = (RankmillError, PermissionError, FileNotFoundError)
_BUGS = (ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError, TypeError, ValueError)


def may_pass(error: BaseException) -> bool:
    """Whether the same command could succeed later with nothing changed: a server down, a full disk, a lost worker."""
    if isinstance(error, StoreError) and not isinstance(error, StoreFormatError):
        return error.__cause__ is None or may_pass(error.__cause__)
    missing_in_mlflow = getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"
    return not missing_in_mlflow and not isinstance(error, _LASTING + _BUGS)
