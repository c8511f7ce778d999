"""The errors and warnings that dmvc raises on purpose."""


class InputError(ValueError):
    """A file, view, row or parameter cannot be used as given."""


class ResourceError(InputError):
    """A run would not fit its memory budget or its disk, and was not started."""


class RunError(RuntimeError):
    """A cluster or a store failed a run that had valid input."""


class DataWarning(UserWarning):
    """The input was used, but the result may not mean what it seems to."""
