"""Failures that are the user's to fix. Anything else that is raised is a bug."""


class RankmillError(Exception):
    exit_code = 2


class ConfigError(RankmillError):
    """A setting, a feature definition or an expectation suite is wrong."""


class InputError(RankmillError):
    """A log file cannot be used."""


class StoreError(RankmillError):
    """The tables or the model registry cannot be read or written."""


class GroupOrderError(RankmillError):
    """The arrays about to be trained on are not the lists that Spark wrote."""

    exit_code = 3
