"""Error and warning messages that name a parameter, which the command line prints as a flag."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass
from enum import Enum
from string.templatelib import Template, convert
from typing import Self

Unset = Enum("Unset", "UNSET")


class Placeholder(str):
    """A word such as COLUMN that stands for the user's value, and so is printed without quotes."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Parameter:
    """A parameter that a message names, with the `value` that was passed or that is suggested.

    `owner` is the function that takes it, where that may not be the one that the user called.
    """

    name: str
    value: object = Unset.UNSET
    owner: str = ""

    def __str__(self) -> str:
        if self.value is Unset.UNSET and not self.owner:
            return f"`{self.name}`"
        value = "..." if self.value is Unset.UNSET else repr(self.value)
        return f"{self.owner}({self.name}={value})" if self.owner else f"{self.name}={value}"


class Message(str):
    """A message in Python syntax that keeps its parameters, which `render_text` can reformat.

    It is built from a template string, as in `Message(t"Pass {Parameter('cv', 5)}.")`. The
    template may interpolate other messages, and exceptions that carry one.
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: Template | str | Parameter) -> Self:
        flattened = tuple(item for part in parts for item in _flatten_part(part))
        message = super().__new__(cls, "".join(map(str, flattened)))
        message.parts = flattened
        return message

    def render_text(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the text with each parameter formatted by `format_parameter`."""
        return "".join(
            format_parameter(part) if isinstance(part, Parameter) else part for part in self.parts
        )


_parameter_format: ContextVar[Callable[[Parameter], str]] = ContextVar("format", default=str)


def use_parameter_format(format_parameter: Callable[[Parameter], str]) -> Token:
    """Return a context manager in which `render_message` applies `format_parameter`."""
    return _parameter_format.set(format_parameter)


def render_message[T](value: T) -> T | str:
    """Return a `Message` as a plain string in the current format, and other values unchanged."""
    return value.render_text(_parameter_format.get()) if isinstance(value, Message) else value


def get_message(error: BaseException) -> Message:
    """Return the message of an exception or warning, with its parameters if it carries any."""
    has_message = len(error.args) == 1 and isinstance(error.args[0], Message)
    return error.args[0] if has_message else Message(str(error))


def _flatten_part(part: object) -> Iterator[str | Parameter]:
    match part:
        case Message():
            yield from part.parts
        case BaseException():
            yield from get_message(part).parts
        case Template():
            for item in part:
                if isinstance(item, str):
                    yield item
                elif item.conversion or item.format_spec:
                    yield format(convert(item.value, item.conversion), item.format_spec)
                else:
                    yield from _flatten_part(item.value)
        case Parameter():
            yield part
        case _:
            yield format(part)
