"""The flags, arguments, defaults and environment variables of every command."""

import json
import os
import pickle
import re
import shlex
from pathlib import Path

import click
import pytest
from pydantic import ValidationError

from sigmafuse.core.limits import Limits
from sigmaserve.cli import app
from sigmaserve.settings import Settings

# Users' scripts depend on these. Add new parameters, but do not change the existing ones.
PINNED_PARAMETERS = json.loads(Path(__file__).with_name("command_parameters.json").read_text())
REQUIRED_ARGUMENTS = {
    "predict": "rows.csv --out out.csv",
    "train": "rows.csv --out model",
    "evaluate": "model rows.csv --out report",
    "calibrate": "model rows.csv",
    "audit": "scored.csv",
}


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    for variable in list(os.environ):
        if variable.startswith("SIGMASERVE_"):
            monkeypatch.delenv(variable)
    monkeypatch.chdir(tmp_path)
    Path("key.txt").write_text("s3cret")


def parse_settings(command_line):
    name, *arguments = shlex.split(command_line)
    return app.commands[name].make_context(name, arguments).params["settings"]


def parse_default_settings(name):
    return parse_settings(f"{name} {REQUIRED_ARGUMENTS.get(name, '')}")


def get_parameters(name):
    """Return the command's parameters by the spelling that users type."""
    return {
        parameter.human_readable_name
        if isinstance(parameter, click.Argument)
        else "/".join(parameter.opts + parameter.secondary_opts): parameter
        for parameter in app.commands[name].params
    }


def describe_parameter(parameter, settings):
    field, default = type(settings).model_fields[parameter.name], getattr(settings, parameter.name)
    variable = f"SIGMASERVE_{parameter.name.upper()}"
    properties = {
        "required": parameter.required or None,
        "repeatable": parameter.multiple or parameter.nargs == -1 or None,
        "default": None if parameter.required else default,
        "variable": variable if settings.has_variable(parameter.name) else None,
        "minimum": next((item.ge for item in field.metadata if hasattr(item, "ge")), None),
        "maximum": next((item.le for item in field.metadata if hasattr(item, "le")), None),
        "choices": list(getattr(parameter.type, "choices", ())),
    }
    return {key: value for key, value in properties.items() if value not in (None, [], ())}


def test_every_command_is_pinned():
    assert app.commands.keys() == PINNED_PARAMETERS.keys()


@pytest.mark.parametrize("name", PINNED_PARAMETERS)
def test_parameters_match_pinned_interface(name):
    settings = parse_default_settings(name)
    descriptions = {
        spelling: describe_parameter(parameter, settings)
        for spelling, parameter in get_parameters(name).items()
    }
    assert descriptions == PINNED_PARAMETERS[name]
    actual_order, expected_order = (
        [spelling for spelling in spellings if spelling.isupper()]
        for spellings in (descriptions, PINNED_PARAMETERS[name])
    )
    assert actual_order == expected_order


@pytest.mark.parametrize("name", PINNED_PARAMETERS)
def test_only_pinned_variables_take_effect(monkeypatch, name):
    default_settings = parse_default_settings(name)
    for spelling, parameter in get_parameters(name).items():
        pinned = PINNED_PARAMETERS[name][spelling]
        default, variable = pinned.get("default"), f"SIGMASERVE_{parameter.name.upper()}"
        if "choices" in pinned:
            value = next(choice for choice in pinned["choices"] if choice != default)
        elif isinstance(default, bool):
            value = str(not default)
        else:
            value = {"--api-key-file": "key.txt", "--cors-origins": "*"}.get(spelling, "17")
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            has_effect = parse_default_settings(name) != default_settings
            assert has_effect == ("variable" in pinned), variable
            if "API_KEY" not in variable:
                patch.setenv(variable, "")
                assert parse_default_settings(name) == default_settings, variable


def test_flag_takes_precedence_over_variable(monkeypatch):
    for name, value in {"PORT": "invalid", "VIDEO_SOUND": "false", "LABELS": "a"}.items():
        monkeypatch.setenv(f"SIGMASERVE_{name}", value)
    settings = parse_settings("serve --port 8000 --video-sound --labels b")
    assert (settings.port, settings.video_sound, settings.labels) == (8000, True, ["b"])


def test_labels_are_split_at_commas_and_not_at_spaces(monkeypatch):
    expected_labels = ["hot dog", "[cat]", "null"]
    settings = parse_settings("serve --labels 'hot dog,[cat]' --labels null")
    assert settings.labels == expected_labels
    monkeypatch.setenv("SIGMASERVE_LABELS", "hot dog,[cat]\nnull")
    assert parse_settings("serve").labels == expected_labels


def test_values_are_passed_verbatim():
    settings = parse_settings(
        "train a,b.csv --name null '[c].csv' --text-column 'd, e' --text-column None --out None"
    )
    assert settings.manifests == [Path("a,b.csv"), Path("[c].csv")]
    assert (settings.name, settings.out) == ("null", Path("None"))
    assert settings.to_manifest_options().columns == {"text": ["d, e", "None"]}


def test_invalid_variable_is_named_in_usage_error(monkeypatch):
    monkeypatch.setenv("SIGMASERVE_BACKEND", "torchscript")
    with pytest.raises(click.UsageError) as error_info:
        parse_settings("serve")
    assert re.search("SIGMASERVE_BACKEND.*'torch'.*torchscript", error_info.value.format_message())


def test_api_key_is_absent_from_repr_and_errors():
    assert "s3cret" not in repr(parse_settings("serve --api-key-file key.txt"))
    with pytest.raises(click.UsageError) as usage_error_info:
        parse_settings("serve --api-key s3cret --port many")
    assert "s3cret" not in usage_error_info.value.format_message()
    with pytest.raises(ValidationError) as validation_error_info:
        Settings(api_key=["s3cret"])
    assert "s3cret" not in str(validation_error_info.value)


@pytest.mark.parametrize("name", ["serve", "scale"])
def test_server_settings_survive_pickling(name):
    settings = parse_settings(f"{name} --api-key-file key.txt --max-labels 5 --no-video-sound")
    restored = pickle.loads(pickle.dumps(settings))
    options = restored.to_model_options()
    assert (restored, restored.api_key) == (settings, "s3cret")
    assert (options.limits, options.video_sound) == (Limits(max_labels=5), False)


@pytest.mark.parametrize("name", PINNED_PARAMETERS)
def test_help_lists_every_flag_and_valid_examples(name):
    help_text = app.commands[name].get_help(click.Context(app.commands[name]))
    assert all(spelling.split("/")[0] in help_text for spelling in PINNED_PARAMETERS[name])
    examples = re.findall(rf"^ +sigmaserve ({name}.*)$", help_text, re.MULTILINE)
    assert examples
    for example in examples:
        assert parse_settings(example)
