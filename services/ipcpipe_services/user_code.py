"""A user's own stage or source: importing it, giving it its settings, and showing its errors."""

import importlib
import inspect
import json
import math
import os
import sys
import traceback
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from operator import attrgetter
from pathlib import Path
from typing import Any

from .outcome import BadUsage, Failure
from .terminal import say

_OUR_FOLDER = str(Path(__file__).parent)
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}

# Errors whose tracebacks an earlier start of this process has shown.
told_before: set[str] = set()


class Typed(str):
    """A setting as it was typed on the command line, where nothing says if it is text."""


def load(what: str, spec: str) -> Any:
    module_name, _, attribute = spec.partition(":")
    if sys.path[:1] != [os.getcwd()]:  # As `python -m ipcpipe` has it.
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        remedy = "Name a module in this folder or on PYTHONPATH, without .py, and a function in it."
        frames = traceback.extract_tb(error.__traceback__)
        if theirs := [each for each in frames if each.name == "<module>"]:
            remedy = f"See {theirs[0].filename}, line {theirs[0].lineno}."
        elif isinstance(error, SyntaxError):
            remedy = "Correct that line."
        raise BadUsage(
            f"cannot load {what} {spec}: {type(error).__name__}: {error}. {remedy}"
        ) from None
    try:
        found = attrgetter(attribute)(module)
    except AttributeError as error:
        close = get_close_matches(attribute, dir(module), 1)
        remedy = f"Did you mean {close[0]}?" if close else "Name a function or a class in it."
        raise BadUsage(f"cannot load {what} {spec}: AttributeError: {error}. {remedy}") from None
    if not callable(found):
        raise BadUsage(f"{what} {spec} is not callable. Name a function or a class.")
    return found


def parse_settings(items: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for item in items or []:
        key, equals, text = item.partition("=")
        if not key or not equals or key in settings:
            raise BadUsage(f"--set {item!r} is not KEY=VALUE with a key of its own.")
        settings[key] = Typed(text)
    return settings


def json_or_text(text: str) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(float(number)):
            raise ValueError
        return float(number)

    try:
        return json.loads(text, parse_float=finite, parse_constant=finite)
    except (ValueError, RecursionError):
        return str(text)


def nearest(name: str, known: list[str]) -> str:
    """A sentence for a name that is none of those known."""
    if close := get_close_matches(name, known, 1):
        return f"Did you mean {close[0]}?"
    return f"Use one of {', '.join(known)}." if known else "It takes none."


def parameters_of(target: Callable[..., Any], skip: int) -> dict[str, inspect.Parameter]:
    """Those that a setting can fill. One called "**" stands for any other name."""
    try:
        signature = inspect.signature(target)
    except ValueError:  # Written in C.
        return {}
    with suppress(Exception):  # Its annotations may name what only a type checker imports.
        signature = inspect.signature(target, eval_str=True)
    if len(signature.parameters) < skip:
        if isinstance(target, type):
            raise BadUsage(f"class {target.__name__} is no stage. Have it subclass ipcpipe.Stage.")
        raise BadUsage(f"{getattr(target, '__name__', target)}() needs a parameter for its input.")
    return {
        "**" if each.kind is each.VAR_KEYWORD else each.name: each
        for each in list(signature.parameters.values())[skip:]
        if each.kind not in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY)
    }


def bind(
    who: str, parameters: Mapping[str, inspect.Parameter], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """The keyword arguments for some settings. Raises BadUsage for any that cannot be right."""
    bound = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if name not in parameters and "**" not in parameters:
            raise BadUsage(f"{who} has no setting {key!r}. {nearest(name, list(parameters))}")
        bound[name] = _checked(who, name, value, _kinds_of(parameters.get(name)))
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in (*bound, "**"):
            raise BadUsage(f"{who} needs its setting {name}. Give --set {name}=VALUE, or `set`.")
    return bound


def _kinds_of(parameter: inspect.Parameter | None) -> tuple[Any, ...]:
    """Empty where we cannot tell."""
    if parameter is None:
        return ()
    if parameter.annotation is parameter.empty:
        usual = type(parameter.default)
        return (int, float) if usual is int else (usual,) if usual in (bool, float) else ()
    kinds = typing.get_args(parameter.annotation) or (parameter.annotation,)
    is_generic = typing.get_origin(parameter.annotation) not in (
        None,
        typing.Union,
        type(int | str),
    )
    is_plain = all(each in (*_WORDS, Path, type(None)) for each in kinds)
    return kinds if is_plain and not is_generic else ()


def _checked(who: str, name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    if isinstance(value, Typed):
        text = str(value)
        value = json_or_text(text.lower() if text in ("True", "False") else text)
        if isinstance(value, str) and (float in kinds or int in kinds) and str not in kinds:
            with suppress(ValueError, OverflowError):  # JSON has no .5 or +2.
                number = int(text) if text.lstrip("+-").isdigit() else float(text)
                value = number if math.isfinite(number) else text
        if type(value) not in kinds and float not in kinds and (str in kinds or Path in kinds):
            value = text
    if not kinds or type(value) in kinds:
        return value
    if type(value) is int and float in kinds:
        return float(value)
    if type(value) is float and int in kinds and value.is_integer():
        return int(value)
    if type(value) is str and Path in kinds:
        return Path(value)
    wanted = _WORDS.get(float if float in kinds else kinds[0], "a path")
    raise BadUsage(
        f"the setting {name} of {who} must be {wanted}, not {value!r}. Change it, or else the "
        "parameter's annotation."
    )


def blame(who: str, error: BaseException, *, with_traceback: bool = True) -> Failure:
    """The one line that a user's exception comes to. Its traceback is shown here."""
    if isinstance(error, SystemExit):
        return Failure(f"{who} exited with {error.code!r}")
    theirs = error.__traceback__
    while theirs and theirs.tb_next and theirs.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        theirs = theirs.tb_next
    frames = traceback.extract_tb(theirs)
    place = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    failure = Failure(
        f"{who} raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
    )
    if with_traceback and str(failure) not in told_before:
        for line in "".join(traceback.format_exception(type(error), error, theirs)).splitlines():
            say(line)
    failure.__cause__ = error
    return failure
