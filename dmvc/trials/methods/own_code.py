"""A user's own method: a plain function, or a Python file beside the sweep."""

import importlib.util
import inspect
import re
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from dmvc.errors import InputError
from dmvc.trials.methods.code_digests import digest_of_files, with_dependencies

#: A function gets those of these that it names.
SUPPLIED = ("n_clusters", "mask", "seed", "random_state")

_LOADING = threading.RLock()
_MODULES: dict[tuple[str, Path], ModuleType] = {}
_COPIES: list[tempfile.TemporaryDirectory] = []
_NEIGHBOURS: set[str] = set()


class FunctionEstimator:
    """Makes an estimator of a function from views to labels."""

    def __init__(self, function: Callable, keywords: dict[str, Any]) -> None:
        try:
            inspect.signature(function).bind("views", **keywords)
        except TypeError as error:
            raise InputError(
                f"it is no estimator with fit, nor a function of the views ({error}); after the "
                f"views a function may take {', '.join(SUPPLIED)}, and what 'set' or 'grid' gives"
            ) from error
        self.function, self.keywords = function, keywords

    def fit_predict(self, views: Any) -> Any:
        """Return the function's labels."""
        return self.function(views, **self.keywords)


@dataclass(frozen=True)
class PythonFile:
    """A function or class in a file. Its text travels with it, so workers need no copy."""

    text: str  # as the sweep names it
    path: Path
    attribute: str
    sources: dict[str, bytes]  # the file and those beside it that it imports
    digest: str

    @classmethod
    def find(cls, text: str, folder: Path) -> "PythonFile | None":
        """Read ``FILE.py[:NAME]``, or ``MODULE:NAME`` or ``MODULE.NAME`` if that file is there."""
        if named := re.fullmatch(r"(.+\.py)(?::([\w.]+))?", text):
            path = folder / named[1]
            if not path.is_file():
                raise InputError(f"there is no file {path}")
        elif named := re.fullmatch(r"(\w+)[:.]([\w.]+)", text):
            path = folder / f"{named[1]}.py"
        if not named or not path.is_file():
            return None
        sources = with_dependencies(path := path.absolute())
        return cls(text, path, named[2] or "", sources, digest_of_files(sources))

    def load(self) -> Any:
        """Return the function, class or estimator."""
        with _LOADING:
            if (key := (self.digest, self.path)) not in _MODULES:
                _MODULES[key] = self._imported()
        found: Any = _MODULES[key]
        for name in (self.attribute or _only_method(found, self.path.name)).split("."):
            if not hasattr(found, name):
                raise InputError(f"{self.path.name} has no {self.attribute!r}")
            found = getattr(found, name)
        return found

    def _imported(self) -> ModuleType:
        folder = self._folder()
        # Python would go on using a neighbour as it was when an earlier sweep imported it.
        neighbours = {Path(name).parts[0].removesuffix(".py") for name in self.sources}
        for name in [n for n in sys.modules if n.partition(".")[0] in neighbours & _NEIGHBOURS]:
            del sys.modules[name]
        _NEIGHBOURS.update(neighbours - sys.modules.keys())
        importlib.invalidate_caches()
        name = f"{self.path.stem}_{self.digest}"
        spec: Any = importlib.util.spec_from_file_location(name, folder / self.path.name)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # Cached bytecode goes by size and whole seconds, and so can miss an edit.
        caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.insert(0, str(folder))
        try:
            exec(compile(self.sources[self.path.name], spec.origin, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {self.path.name} raised {error!r}") from error
        finally:
            sys.dont_write_bytecode = caching
            sys.path.remove(str(folder))
            if str(folder) not in sys.path:
                sys.path.append(str(folder))  # for imports inside its functions
        return module

    def _folder(self) -> Path:
        """Return the file's folder, or a copy where this host lacks it or it has changed."""
        paths = {self.path.parent / name: text for name, text in self.sources.items()}
        if all(path.is_file() and path.read_bytes() == text for path, text in paths.items()):
            return self.path.parent
        _COPIES.append(tempfile.TemporaryDirectory(prefix="dmvc-"))
        folder = Path(_COPIES[-1].name)
        for name, text in self.sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text)
        return folder


def is_estimator(value: Any) -> bool:
    """Tell whether a class or an object can be fitted."""
    return hasattr(value, "fit_predict") or hasattr(value, "fit")


def is_function(value: Any) -> bool:
    """Tell whether a method is to be called, and not fitted."""
    return callable(value) and not inspect.isclass(value) and not is_estimator(value)


def _only_method(module: ModuleType, file: str) -> str:
    own = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
        and (is_estimator(value) or is_function(value))
        and not name.startswith("_")
    ]
    if "cluster" not in own and len(own) != 1:
        raise InputError(f"say what to run, as {file}:NAME; it defines {', '.join(own) or 'none'}")
    return "cluster" if "cluster" in own else own[0]
