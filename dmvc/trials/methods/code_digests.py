"""Digests of a method's code, by which a resumed sweep sees that it has changed."""

import ast
import hashlib
import inspect
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_PLAIN = (int, float, str, bytes, tuple, type(None))


class _Version(str):
    """An installed package's name and version."""


def digest_of_files(sources: Mapping[str, bytes]) -> str:
    """Return a digest of files by name. Python's comments and layout do not count."""
    parts = [
        (name, _without_layout(text) if name.endswith(".py") else hashlib.sha256(text).hexdigest())
        for name, text in sorted(sources.items())
    ]
    return _digest(parts)


def with_dependencies(script: Path, root: Path | None = None) -> dict[str, bytes]:
    """Return a script and the Python or MATLAB files under `root` that it uses, by name."""
    root, found, waiting = root or script.parent, {}, [script]
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(root).as_posix()) in found:
            continue
        found[name] = text = path.read_bytes()
        if path.suffix == ".py":
            waiting += filter(Path.is_file, _imports(text, path, root))
        elif path.suffix == ".m":
            words = set(re.findall(r"\w+", re.sub(r"(?m)^\s*[%#].*", "", text.decode("latin-1"))))
            waiting += [file for file in root.glob("*.m") if file.stem in words]
    return found


def digest_of_object(value: Any) -> str | None:
    """Return a digest of a function or an estimator, or None if all of it is dmvc's own.

    It covers the user's definitions that it reaches, and not the rest of their script. If it
    reaches none, it names the installed packages, as ``NAME VERSION``.
    """
    parts = sorted(set(_reached(value, {})))
    own = [part for part in parts if not isinstance(part, _Version)]
    return _digest(own) if own else ", ".join(parts) or None


def _reached(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, partial):
        yield repr([_plain(argument) for argument in (*value.args, *value.keywords.items())])
        parts = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        parts = [value.__func__, value.__self__]
    elif inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
        parts = []
        module = value if inspect.ismodule(value) else sys.modules.get(value.__module__)
        package = sys.modules.get(getattr(module, "__name__", "").partition(".")[0])
        if package is sys.modules["dmvc"] or (module and _is_installed(module)):
            version = getattr(package, "__version__", None)
            if version and package is not sys.modules["dmvc"]:
                yield _Version(f"{getattr(package, '__name__', '')} {version}")
        elif inspect.ismodule(value):
            yield from _module_files(value)
        else:
            yield from _definition(value, module, parts)
    elif hasattr(value, "get_params"):
        parts = [type(value), *value.get_params().values()]
    else:  # a compiled or cached function, or an object of the user's class
        parts = [type(value), *([value.__wrapped__] if hasattr(value, "__wrapped__") else [])]
    for part in parts:
        yield from _reached(part, seen)


def _definition(value: Any, module: ModuleType | None, parts: list[Any]) -> Iterator[str]:
    """Yield a function's or a class's text and its constants, and add what it uses to `parts`."""
    yield (text := _source(value))
    names = getattr(value, "__globals__", vars(module) if module else {})
    assignments = _assignments(module) if module else {}
    words, waiting = set(), re.findall(r"\w+", text)
    while waiting:
        if (word := waiting.pop()) in words or word not in names or word.startswith("__"):
            continue
        words.add(word)
        parts.append(names[word])
        # As written: what the name holds now may be a counter, a cache or a log.
        written = assignments.get(word, "") if assignments else _plain(names[word])
        waiting += re.findall(r"\w+", written)
        yield written
    parts += getattr(value, "__bases__", ())
    for cell in getattr(value, "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            parts.append(cell.cell_contents)
            yield _plain(cell.cell_contents)


@cache  # The text that was loaded is the one that runs, whatever the file says by now.
def _source(value: Any) -> str:
    try:
        return _without_layout(textwrap.dedent(inspect.getsource(value)).encode())
    except (OSError, TypeError):  # typed at a prompt
        members = vars(value).values() if inspect.isclass(value) else [value]
        found = [(_bytecode(f.__code__), f.__defaults__) for f in members if inspect.isfunction(f)]
        return _plain(tuple(found))


def _bytecode(code: CodeType) -> tuple:
    constants = (_bytecode(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.co_code, code.co_names, *constants


@cache
def _assignments(module: ModuleType) -> dict[str, str]:
    """Return the top-level statements that assign each name."""
    found: dict[str, str] = {}
    with suppress(OSError, TypeError, SyntaxError):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
                for name in ast.walk(node):
                    if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                        found[name.id] = found.get(name.id, "") + ast.unparse(node) + "\n"
    return found


def _module_files(module: ModuleType) -> Iterator[str]:
    if (path := Path(getattr(module, "__file__", None) or "")).is_file():
        depth = module.__name__.count(".") + (path.stem == "__init__")
        yield digest_of_files(with_dependencies(path, path.parents[depth]))


def _imports(text: bytes, path: Path, root: Path) -> Iterator[Path]:
    """Yield every file that an import statement could mean."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, prefix = getattr(node, "level", 0), getattr(node, "module", None) or ""
            start = path.parents[min(level, len(path.parents)) - 1] if level else root
            for alias in node.names if start.is_relative_to(root) else ():
                place = start
                for part in filter(None, f"{prefix}.{alias.name}".split(".")):
                    place /= part
                    yield from (place.with_suffix(".py"), place / "__init__.py")


def _is_installed(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if file is None:
        return module.__name__ in sys.stdlib_module_names
    in_packages = {"site-packages", "dist-packages"}.intersection(Path(file).parts)
    return bool(in_packages) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def _plain(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_plain, value))})"
    return repr(value) if isinstance(value, _PLAIN) else ""


def _without_layout(text: bytes) -> str:
    try:
        return ast.unparse(ast.parse(text))
    except (SyntaxError, ValueError):
        return text.decode("latin-1")


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
