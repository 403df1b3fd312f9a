"""Formatting the library parameters that a `Message` names as command-line flags.

Each Click option has the name of the library parameter that it sets, as in
`click.option("--folds", "cv")`, so the declarations are also the mapping from parameter to flag.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import click

from fdus.utils.messages import Message, Parameter, Placeholder, Unset

# Library parameters whose option or argument is declared under another name.
_ALIASES = {"X": "data", "y": "target", "methods": "method", "folder": "output_directory"}


@dataclass
class FlagFormatter:
    """Formats messages for the running command. `command_name` is None until it is parsed."""

    commands: Mapping[str, click.Command]
    command_name: str | None = None

    def format_message(self, text: str) -> str:
        """Return `text` with its parameters as flags if it is a `Message`, otherwise unchanged."""
        return text.render_text(self.format_parameter) if isinstance(text, Message) else text

    def format_parameter(self, parameter: Parameter) -> str:
        """Return `parameter` as the user would type it, or in Python syntax if it has no flag.

        A positional argument is its value alone. A list or a mapping repeats the flag.
        None or an empty collection gives "no --flag".
        """
        declaration = self._find_declaration(_ALIASES.get(parameter.name, parameter.name))
        if declaration is None:
            return str(parameter)
        is_option = isinstance(declaration, click.Option)
        flag = max(declaration.opts, key=len) if is_option else declaration.human_readable_name
        if parameter.value is Unset.UNSET:
            return flag
        if isinstance(declaration, click.Option) and declaration.is_flag:
            return flag if parameter.value else f"no {flag}"
        values = _format_values(parameter.name, parameter.value)
        if values and not is_option:
            return " ".join(values)
        return " ".join(f"{flag} {value}" for value in values) or f"no {flag}"

    def _find_declaration(self, name: str) -> click.Parameter | None:
        """Return the running command's option or argument `name`, or another command's option."""
        declarations = [
            *(self.commands[self.command_name].params if self.command_name else []),
            *(
                declaration
                for command in self.commands.values()
                for declaration in command.params
                if isinstance(declaration, click.Option)
            ),
        ]
        return next((declaration for declaration in declarations if declaration.name == name), None)


def _format_values(name: str, value: object) -> list[str]:
    """Return one shell word for each occurrence of the flag that sets parameter `name`."""
    match value:
        case None:
            return []
        case Mapping():
            return [
                f"{_quote_word(key)}={_format_value(name, item)}" for key, item in value.items()
            ]
        case list() | tuple():
            return [_format_value(name, item) for item in value]
        case _:
            return [_format_value(name, value)]


def _format_value(name: str, value: object) -> str:
    """Return `value` as a shell word, inverting any conversion that the command applies to it."""
    match name, value:
        case "monotone", 1 | -1:
            return "up" if value == 1 else "down"
        case "separator", "\t":
            return "tab"
        case "sampling_strategy", "not minority":
            return "1"
        case "sampling_strategy", (int() | float()) as fraction if fraction > 0:
            return f"{1 / fraction:g}"
        case _:
            return _quote_word(value)


def _quote_word(value: object) -> str:
    return str(value) if isinstance(value, Placeholder) else shlex.quote(str(value))
