"""Programs written against release 1 keep working: its interface may grow, and never shrink.

release-1.json is what this file printed when it was run as a script in release 1's folder.
"""

import inspect
import json
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import typer

import dmvc
from dmvc.cli.app import app

TABLE = Path(__file__).with_name("release-1.json")
FIGURES = ("score_curves", "order_gaps", "ablation_bars", "parameter_maps", "run_times")
ELSEWHERE = ["trials.mechanisms:make_mask", *(f"report.sweep_figures:{f}" for f in FIGURES)]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def broken_parameters(before, now):
    """Yield each way in which a call that suited `before` would not suit `now`."""
    old, new = ({name: rest for name, *rest in side} for side in (before, now))
    yield from (f"{name} is gone or changed" for name in old if new.get(name) != old[name])
    positional = [name for name in old if old[name][0].startswith("POSITIONAL")]
    if list(new)[: len(positional)] != positional:
        yield "a positional parameter moved"
    for name, (kind, default) in new.items():
        if name not in old and default is None and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def commands():
    """Return each flag's default and number of values; arguments go by their place."""
    root, found = typer.main.get_command(app), {}
    for name, command in {"": root, **root.commands}.items():
        places, found[name] = iter(range(99)), {}
        for p in command.params:
            flags = [f"argument {next(places)}"] if p.param_type_name == "argument" else p.opts
            for flag in [*flags, *p.secondary_opts]:
                values = 0 if getattr(p, "is_flag", False) else p.nargs
                found[name][flag] = [repr(p.default), p.required, values, p.multiple]
    return found


def instances():
    """Return an object of each kind that release 1 hands out."""
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    data = dmvc.Dataset([rng.normal(size=(40, 3)) + 5 * y[:, None] for _ in "ab"], labels=y)
    with warnings.catch_warnings(action="ignore"):
        found = {n: getattr(dmvc, n)(2, executor="local").fit(data) for n in ("TCGL", "CISCAL")}
        return found | {
            "Dataset": data,
            "Plan": found["TCGL"].plan(data),
            "Explanation": dmvc.explain(found["TCGL"], data),
            "TrialResults": dmvc.run_trials(
                data, methods=["concat-kmeans"], rates=[0], repeats=1, executor="local"
            ),
        }


def interface():
    pages = [Path("README.md"), *Path().glob("docs/*.md"), *Path().glob("examples/*/*.md")]
    text = "".join(page.read_text() for page in pages)
    text += "".join(getattr(dmvc, name).__doc__ for name in dmvc.__all__)
    text += dmvc.TCGL.plan.__doc__
    words = set(re.findall(r"\b[a-z]\w*", text))
    table = {"errors": {}, "callables": {}, "members": {}, "commands": commands()}
    for path in [f"dmvc:{name}" for name in dmvc.__all__] + [f"dmvc.{p}" for p in ELSEWHERE]:
        value = pkgutil.resolve_name(path)
        if inspect.isclass(value) and issubclass(value, Exception):
            table["errors"][path] = [kind.__name__ for kind in value.__mro__]
        else:
            table["callables"][path] = parameters(value)
    for kind, value in instances().items():
        members = {name: getattr(value, name) for name in sorted(words.intersection(dir(value)))}
        table["members"][kind] = {
            name: parameters(member) if inspect.ismethod(member) else None
            for name, member in members.items()
        }
    return table


@pytest.fixture(scope="module")
def release():
    return json.loads(TABLE.read_text())


def test_functions_and_classes_take_the_calls_that_they_took(release):
    for path, before in release["callables"].items():
        assert not list(broken_parameters(before, parameters(pkgutil.resolve_name(path)))), path
    names = {path[5:] for path in release["callables"] | release["errors"] if path[4] == ":"}
    assert names <= set(dmvc.__all__)


def test_errors_are_caught_by_what_caught_them(release):
    for path, bases in release["errors"].items():
        assert set(bases) <= {kind.__name__ for kind in pkgutil.resolve_name(path).__mro__}


@pytest.mark.slow
def test_objects_keep_their_methods_and_attributes(release):
    for kind, value in instances().items():
        for name, before in release["members"][kind].items():
            member = getattr(value, name)
            if before is not None:
                assert not list(broken_parameters(before, parameters(member))), (kind, name)


def test_commands_keep_their_flags_and_require_no_new_one(release):
    now = commands()
    for name, before in release["commands"].items():
        if "--max-features" in before:  # it can now be repeated, once for each view
            before = before | {"--max-features": [*before["--max-features"][:-1], True]}
        for flag, (default, required, *rest) in before.items():
            # A flag that was required may have become optional.
            assert now[name][flag] in ([default, required, *rest], [default, False, *rest]), flag
        assert not [flag for flag in now[name].keys() - before if now[name][flag][1]], name


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, d=0, *, e=3, c=2: 0, False),
        (lambda a, *, c=2: 0, True),
        (lambda a, b=2, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_only_additions_pass(changed, breaks):
    before = parameters(lambda a, b=1, *, c=2: 0)
    assert bool(list(broken_parameters(before, parameters(changed)))) == breaks


if __name__ == "__main__":
    # A line for each parameter and flag.
    print(
        re.sub(
            r"\[[^\[\]{}]*\]", lambda m: " ".join(m[0].split()), json.dumps(interface(), indent=1)
        )
    )
