"""Calling the user's constructors, with arguments that may themselves have to be built."""

import gc
import inspect
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from ..errors import InputError, unknown_name
from .failures import explain
from .namespace import Namespace, read_yaml, was_read
from .references import Importer, is_reference
from .support import Support

_YAML = re.compile(r"(?P<file>.+\.ya?ml)(:(?P<section>[\w.-]*))?")
_ABSENT = inspect.Parameter.empty


class Construction:
    """The building of one model.

    Args:
        support: For its code.
        untrusted: The dotted names of the arguments that came with its weights, not from the user.
    """

    def __init__(self, support: Support, untrusted: Collection[str] = ()) -> None:
        self.support, self.untrusted = support, untrusted
        self._importer = Importer(support)
        self._fields: dict[str, tuple[Namespace, str]] = {}

    def build(self, reference: str, arguments: Mapping[str, Any], prefix: str = "") -> Any:
        """What ``reference`` names; if that builds something, its result.

        ``arguments`` have dotted names, which the user wrote after ``prefix``.
        """
        with self._importer.imported(reference) as found:
            if arguments and (isinstance(found, nn.Module) or not callable(found)):
                raise InputError(f"{reference} is built already, so it takes no arguments")
            if isinstance(found, nn.Module) or not (arguments or _builds(found)):
                return found
            parameters = _parameters(found)
            keywords = {
                name: self._value(prefix + name, value, inner, parameters.get(name))
                for name, (value, inner) in _grouped(arguments).items()
            }
            _check_names(reference, parameters, keywords, prefix)
            try:
                built = found(**keywords)
            except (Exception, SystemExit) as error:
                raise InputError(f"building {reference} failed: {explain(error)}") from error
            for name in sorted(keywords.keys() - parameters.keys()):
                if _drops(found, keywords, name):
                    raise InputError(f"{reference} accepts {prefix}{name} but makes no use of it")
            return built

    def unread(self) -> list[str]:
        """The dotted names of the fields that were given, and that no code has read so far."""
        return [name for name, place in self._fields.items() if not was_read(*place)]

    def _value(self, name: str, value: Any, inner: Mapping[str, Any], parameter: Any = None) -> Any:
        if isinstance(value, str) and (match := _YAML.fullmatch(value)):
            value = read_yaml(self._located(match["file"]), match["section"] or "", name)
        elif isinstance(value, str) and _names_code(value):
            return self._code(name, value, inner, parameter)
        elif value is _ABSENT or (type(value) is dict and not value):
            value = Namespace(name=name)
        if inner and not isinstance(value, Namespace):
            raise InputError(f"{name} is {value!r}, so it has no field {next(iter(inner))}")
        for field, (given, deeper) in _grouped(inner).items():
            if given is _ABSENT and field in value:
                given = dict.get(value, field)
                if not isinstance(given, Namespace):  # A file's text is never taken for code.
                    raise InputError(f"{name}.{field} is {given!r}, so it has no fields")
            value[field] = self._value(f"{name}.{field}", given, deeper)
            self._fields[f"{name}.{field}"] = value, field
        return value

    def _code(self, name: str, reference: str, inner: Mapping[str, Any], parameter: Any) -> Any:
        source, _, member = reference.rpartition(":")
        if source.endswith(".py"):
            source = str(self._located(source))
        if name in self.untrusted and not self._is_own_layer(source, member):
            raise InputError(
                f"the weights ask to run {reference}; "
                f"if you trust it, give --arg {name}={reference}"
            )
        default = getattr(parameter, "default", _ABSENT)
        wants_class = default is not _ABSENT and (
            inspect.isclass(default) or inspect.isroutine(default)
        )
        if wants_class and not inner:
            with self._importer.imported(f"{source}:{member}") as found:
                return found
        return self.build(f"{source}:{member}", inner, f"{name}.")

    def _is_own_layer(self, source: str, member: str) -> bool:
        """Whether it is a module class from a file that the model's code has already run."""
        if str(Path(source).resolve()) not in self.support.sources or "." in member:
            return False
        with self._importer.imported(f"{source}:{member}") as found:
            return inspect.isclass(found) and issubclass(found, nn.Module)

    def _located(self, file: str) -> Path:
        """From the current folder, or else from those of the model's code."""
        for folder in [Path(), *self._importer.folders]:
            if (folder / file).is_file():
                return folder / file
        raise InputError(f"{file} does not exist")


def _grouped(arguments: Mapping[str, Any]) -> dict[str, tuple[Any, dict[str, Any]]]:
    """For each first name, its own value and the arguments under it."""
    inner: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in arguments.items():
        first, _, rest = name.partition(".")
        inner[first] |= {rest: value} if rest else {}
    return {first: (arguments.get(first, _ABSENT), under) for first, under in inner.items()}


def _names_code(text: str) -> bool:
    source = text.rpartition(":")[0]
    return is_reference(text) and bool(source.endswith(".py") or find_spec(source.split(".")[0]))


def _builds(found: Any) -> bool:
    """A class or a function that needs no argument builds a model; any other function is one."""
    try:
        return inspect.isclass(found) or inspect.signature(found).bind() is not None
    except (TypeError, ValueError):
        return False


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that a keyword can fill, with ``**`` as the name of any catch-all."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Compiled code has no signature.
        parameters = [inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)]
    return {
        "**" if p.kind is p.VAR_KEYWORD else p.name: p
        for p in parameters
        if p.kind is not p.VAR_POSITIONAL
    }


def _check_names(
    reference: str, parameters: Mapping[str, Any], given: Collection[str], prefix: str
) -> None:
    for name in given:
        if name not in parameters and "**" not in parameters:
            raise unknown_name(f"{reference} argument", name, parameters)
    for name, parameter in parameters.items():
        if name != "**" and name not in given and parameter.default is _ABSENT:
            raise InputError(
                f"{reference} needs {name}: give --arg {prefix}{name}=VALUE, "
                f"or --arg {prefix}{name}.FIELD=VALUE for each field of a namespace"
            )


class _Tracer:
    """A value that fails whatever is done with it."""

    def _fail(self, *_: Any) -> Any:
        raise TypeError("the value was used")

    __bool__ = __eq__ = __hash__ = __str__ = _fail


def _drops(function: Callable[..., Any], keywords: Mapping[str, Any], name: str) -> bool:
    """Whether a keyword that goes to ``**kwargs`` is then neither used nor kept."""
    tracer = _Tracer()
    trace = weakref.ref(tracer)
    try:
        built = function(**{**keywords, name: tracer})
    except Exception:
        return False
    del tracer
    gc.collect()
    is_dropped = trace() is None
    del built  # Only now, since it may be what keeps the tracer.
    return is_dropped
