"""Builds a click command from the fields of a settings class.

Click only parses the command line. Environment variables, defaults and validation are left to
pydantic-settings. Its own command-line source is not used, because it splits paths and column
names at commas, reads the value `null` as `None`, and rejects a path that follows an option.
"""

import inspect
from collections.abc import Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from click.core import ParameterSource
from pydantic import ValidationError

from sigmafuse.core.process import configure_process
from sigmaserve.settings import VARIABLE_PREFIX, CommandSettings, LimitSettings

_DEFAULT_SECTION = "Options"
_METAVARS = {int: "INTEGER", float: "NUMBER", Path: "PATH"}
_BOUND_NAMES = {"ge": "minimum", "le": "maximum"}


class SettingsCommand(click.Command):
    """A command whose callback receives one validated `settings_class` instance as `settings`."""

    def __init__(
        self,
        settings_class: type[CommandSettings],
        examples: Sequence[str],
        **command_options: Any,
    ) -> None:
        super().__init__(**command_options)
        self.settings_class = settings_class
        # The command's specific options come first in `--help`, and the shared ones last.
        field_names = sorted(
            settings_class.model_fields,
            key=lambda name: settings_class.mro().index(self._find_declaring_class(name)),
        )
        self.params = [self._create_parameter(name) for name in field_names]
        self.short_help = inspect.cleandoc(self.help or "").partition("\n")[0]
        self.epilog = format_examples(examples)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        remaining_arguments = super().parse_args(ctx, args)
        if not ctx.resilient_parsing:  # shell completion parses incomplete command lines
            ctx.params = {"settings": self._create_settings(ctx)}
        return remaining_arguments

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(settings := ctx.params["settings"], LimitSettings):
            configure_process(settings.limits)  # this must precede the decoding of any image
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], _DEFAULT_SECTION: []}
        for parameter in self.get_params(ctx):
            name = parameter.name or ""
            if isinstance(parameter, click.Argument):
                row = (parameter.human_readable_name, self._format_description(name))
                sections["Arguments"].append(row)
            elif help_row := parameter.get_help_record(ctx):
                declaring_class = self._find_declaring_class(name)
                heading = vars(declaring_class).get("help_section", _DEFAULT_SECTION)
                sections.setdefault(heading, []).append(help_row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def _find_declaring_class(self, name: str) -> type:
        """Return the class that declares the field, or `object` for click's own `--help`."""
        bases = reversed(self.settings_class.mro())
        return next((base for base in bases if name in getattr(base, "model_fields", ())), object)

    def _create_parameter(self, name: str) -> click.Parameter:
        field = self.settings_class.model_fields[name]
        value_type = _unwrap_type(field.annotation)
        is_list = get_origin(value_type) is list
        if name in self.settings_class.positional_fields:
            return click.Argument([name], required=field.is_required(), nargs=-1 if is_list else 1)
        flag_name, description = name.replace("_", "-"), self._format_description(name)
        if value_type is bool:
            flags = f"--{flag_name}/--no-{flag_name}" if field.default else f"--{flag_name}"
            return click.Option([flags], is_flag=True, help=description)
        is_choice = get_origin(value_type) is Literal
        return click.Option(
            [f"--{flag_name}"],
            type=click.Choice(get_args(value_type)) if is_choice else str,
            metavar=_METAVARS.get(value_type),
            required=field.is_required(),
            multiple=is_list,
            help=description,
        )

    def _format_description(self, name: str) -> str:
        field = self.settings_class.model_fields[name]
        has_default = not field.is_required() and field.default not in (None, "", [], ())
        notes = [f"default: {field.default}"] if has_default and field.default is not False else []
        notes += [
            f"{bound_name}: {getattr(constraint, attribute)}"
            for constraint in field.metadata
            for attribute, bound_name in _BOUND_NAMES.items()
            if hasattr(constraint, attribute)
        ]
        if self.settings_class.has_variable(name):
            notes.append(f"variable: {VARIABLE_PREFIX}{name.upper()}")
        return f"{field.description}  [{'; '.join(notes)}]" if notes else f"{field.description}"

    def _create_settings(self, context: click.Context) -> CommandSettings:
        """Raise `click.BadParameter` for the first invalid flag or variable."""
        arguments = {
            name: value
            for name, value in context.params.items()
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        try:
            return self.settings_class(**arguments)
        except ValidationError as error:
            details = error.errors()[0]
        name, message = str(details["loc"][0]), details["msg"].removeprefix("Value error, ")
        if self.settings_class.model_fields[name].repr:  # the API key is never printed
            message += f" (got {details['input']!r})"
        [parameter] = [parameter for parameter in self.params if parameter.name == name]
        variable = None if name in arguments else VARIABLE_PREFIX + name.upper()
        raise click.BadParameter(message, context, parameter, param_hint=variable)


def format_examples(examples: Sequence[str]) -> str:
    """Return an epilog for `--help`. The backspace character keeps click from wrapping it."""
    return "\n  ".join(["\b\nExamples:", *examples])


def _unwrap_type(annotation: Any) -> Any:
    """Return `T` for `T | None` and for `Annotated[T, ...]`."""
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return _unwrap_type(next(item for item in get_args(annotation) if item is not NoneType))
    return annotation
