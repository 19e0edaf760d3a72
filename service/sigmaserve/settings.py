"""The options of a server, and the option groups that other commands share with it.

Each option is one field. Its flag is the field's name with dashes, and its environment variable is
the name in upper case after `SIGMASERVE_`, so renaming a field changes the command line. A flag
takes precedence over a variable. This module imports no model library.
"""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from socket import getaddrinfo
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from sigmafuse.core.devices import BackendChoice, DeviceChoice, PrecisionChoice
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.limits import Limits
from sigmafuse.core.results import Task
from sigmafuse.inference.options import ModelOptions

VARIABLE_PREFIX = "SIGMASERVE_"
REQUESTS_PER_WORKER = 64
_DEFAULT_LIMITS = Limits()
_ROUTE_SEGMENTS = (
    "predict",
    "explain",
    "model",
    "models",
    "metrics",
    "health",
    "docs",
    "static",
    "v2",
)


class CommandSettings(BaseSettings):
    """The base class of every option group. A command's settings inherit from several groups."""

    model_config = SettingsConfigDict(
        frozen=True,
        defer_build=True,  # a process validates the settings of only one command
        hide_input_in_errors=True,  # the input may contain the API key
        case_sensitive=True,
        env_prefix=VARIABLE_PREFIX,
        env_ignore_empty=True,
        enable_decoding=False,  # variables are not JSON
    )

    # The heading in `--help` for the fields that this class declares. It is not inherited.
    help_section: ClassVar[str]
    positional_fields: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def has_variable(cls, field_name: str) -> bool:
        """Return whether an environment variable can set the field."""
        return False

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _OptInEnvironmentSource(settings_cls)


class _OptInEnvironmentSource(EnvSettingsSource):
    """Reads upper-case variables, and only for the fields that `has_variable` selects."""

    settings_cls: type[CommandSettings]

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        value, _, is_complex = super().get_field_value(field, field_name.upper())
        return value if self.settings_cls.has_variable(field_name) else None, field_name, is_complex


def _normalize_boolean(value: object) -> object:
    """Strip the whitespace from a variable's value. A blank value means false."""
    return (value.strip() or False) if isinstance(value, str) else value


def _split_lines(value: object) -> object:
    """Split a variable's value, in which a comma or a colon may be part of a path."""
    return list(filter(None, value.splitlines())) if isinstance(value, str) else value


def _normalize_root_path(path: str) -> str:
    segments = [segment for segment in path.split("/") if segment]
    if not all(re.fullmatch(r"[\w~-][\w.~-]*", segment, re.ASCII) for segment in segments):
        raise ValueError("expected a URL path, such as /ml/shoes")
    if segments and segments[0] in _ROUTE_SEGMENTS:  # a stripped path would look unstripped
        raise ValueError(f"/{segments[0]} is one of the server's own routes")
    return "".join(f"/{segment}" for segment in segments)


def _split_labels(value: str | list[str] | tuple[str, ...]) -> list[str]:
    """Split at commas and, in a variable, at line breaks. A label may contain spaces."""
    values = value.splitlines() if isinstance(value, str) else value
    return ",".join(values).split(",") if values else []


def _create_list_parser(flag: str, item_pattern: str, example: str) -> BeforeValidator:
    """Return a validator that splits a string at commas and whitespace into lower-case items."""

    def parse_list(value: object) -> object:
        if not isinstance(value, str):
            return value
        items = tuple(item.removesuffix("/") for item in re.findall(r"[^,\s]+", value.lower()))
        for item in items:
            if not re.fullmatch(item_pattern, item):
                raise SigmafuseError(f"{flag}: {item!r} is not of the form {example}")
        return items

    return BeforeValidator(parse_list)


# The flag of a list can be repeated. The flag of a tuple takes one comma-separated value.
LabelList = Annotated[list[str], BeforeValidator(_split_labels)]
_HostList = Annotated[
    tuple[str, ...], _create_list_parser("--allowed-hosts", r"[\w.*-]+", "gpu.example.com")
]
_OriginList = Annotated[
    tuple[str, ...],
    _create_list_parser("--cors-origins", r"\*|[a-z-]+://[^/\s*]+", "https://app.example.com"),
]
_Boolean = Annotated[bool, BeforeValidator(_normalize_boolean)]


class LimitSettings(CommandSettings):
    help_section = "Limits"

    max_file_bytes: int = Field(
        _DEFAULT_LIMITS.max_file_bytes, ge=1, description="Reject a file with more bytes than this."
    )
    max_image_pixels: int = Field(
        _DEFAULT_LIMITS.max_image_pixels,
        ge=1,
        description="Reject an image or a video frame with more pixels than this.",
    )
    max_seconds: int = Field(
        _DEFAULT_LIMITS.max_seconds,
        ge=1,
        description="Reject audio or video that lasts longer than this many seconds.",
    )
    max_video_pixels: int = Field(
        _DEFAULT_LIMITS.max_video_pixels,
        ge=1,
        description="Reject a video if sampling its frames would decode more pixels than this.",
    )
    max_text_characters: int = Field(
        _DEFAULT_LIMITS.max_text_characters,
        ge=1,
        description="Reject a text with more characters than this.",
    )
    max_labels: int = Field(
        _DEFAULT_LIMITS.max_labels,
        ge=1,
        description="Reject a request or a manifest with more labels than this.",
    )

    @classmethod
    def has_variable(cls, field_name: str) -> bool:
        return field_name in LimitSettings.model_fields or super().has_variable(field_name)

    @property
    def limits(self) -> Limits:
        return Limits(**self.model_dump(include=set(Limits.model_fields)))


class InputSettings(LimitSettings):
    video_sound: _Boolean = Field(
        True, description="Use a video's sound track as the audio of a sample that has no audio."
    )


class DeviceSettings(CommandSettings):
    help_section = "Hardware"

    backend: BackendChoice = Field(
        "auto",
        description="Run the model with this back end. `auto` selects ONNX Runtime if it supports "
        "the device, and torch otherwise.",
    )
    device: DeviceChoice = Field(
        "auto", description="Run the model on this device. `auto` selects a GPU if one works."
    )


class PrecisionSettings(DeviceSettings):
    help_section = "Hardware"

    precision: PrecisionChoice = Field(
        "auto",
        description="Run the encoders in this precision. `auto` selects int8 on a CPU and float16 "
        "on a GPU, for the encoders whose outputs stay close to float32.",
    )


class ModelSettings(PrecisionSettings, InputSettings):
    """The options for loading a model that predicts."""

    help_section = "Built-in model"

    labels: LabelList = Field(
        [],
        description="Choose among these comma-separated labels. The default is a list of everyday "
        "objects.",
    )
    task: Task | None = Field(
        None, description="Predict one label (the default) or any number of labels per sample."
    )

    @classmethod
    def has_variable(cls, field_name: str) -> bool:
        has_variable = field_name in ("labels", "task", *PrecisionSettings.model_fields)
        return has_variable or super().has_variable(field_name)

    def to_model_options(self) -> ModelOptions:
        return ModelOptions(
            backend=self.backend,
            device=self.device,
            precision=self.precision,
            labels=self.labels,
            task=self.task,
            video_sound=self.video_sound,
            limits=self.limits,
        )


class AccessSettings(CommandSettings):
    help_section = "Access control"

    api_key_file: Path | None = Field(None, description="Read the API key from this file.")
    api_key: str | None = Field(
        None,
        repr=False,
        description="Require this API key from clients. Other users of the machine can read a "
        "command line, so prefer the variable or --api-key-file.",
    )
    no_auth: _Boolean = Field(
        False, description="Allow listening on a non-loopback address without an API key."
    )
    allowed_hosts: _HostList = Field(
        (), description="Accept these comma-separated host names in the Host header."
    )
    cors_origins: _OriginList = Field(
        (), description="Allow web pages from these comma-separated origins to call the server."
    )

    @field_validator("api_key")
    @classmethod
    def _resolve_api_key(cls, api_key: str | None, info: ValidationInfo) -> str | None:
        """Return the key from `api_key` or `api_key_file`, without surrounding whitespace."""
        key_path: Path | None = info.data.get("api_key_file")
        if api_key is None and key_path is None:
            # Treating an empty variable as unset would silently disable authentication.
            for variable in ("SIGMASERVE_API_KEY", "SIGMASERVE_API_KEY_FILE"):
                if os.getenv(variable) == "":
                    raise SigmafuseError(
                        f"{variable} is empty; set a value, or unset it to serve without a key"
                    )
            return None
        if api_key and key_path:
            raise SigmafuseError("--api-key and --api-key-file are both set; pass only one")
        if key_path:
            api_key = key_path.read_text("utf-8-sig", errors="replace")
        api_key = (api_key or "").strip()
        if not re.fullmatch(r"[!-~]+", api_key):
            raise SigmafuseError(
                "the API key must be one word of ASCII letters, digits and punctuation"
            )
        return api_key


class OverloadSettings(CommandSettings):
    help_section = "Overload"

    max_requests: int | None = Field(
        None,
        ge=1,
        description="Respond with 503 while this many requests are in progress. The default is "
        f"{REQUESTS_PER_WORKER} for each worker. A request of at most 4 KiB is refused only while "
        "this many such requests are in progress.",
    )
    max_admitted_bytes: int = Field(
        2**30,
        ge=1,
        description="Respond with 503 if the request bodies in progress would total more bytes "
        "than this.",
    )
    max_decoded_bytes: int = Field(
        2**30,
        ge=1,
        description="Make a request wait if the decoded images, audio and video in progress would "
        "take more bytes than this.",
    )
    upload_idle_seconds: float = Field(
        15.0, ge=0.1, description="Cancel a request whose upload pauses for longer."
    )
    deadline_seconds: float = Field(
        60.0, ge=0.1, description="Cancel a request whose upload and prediction take longer."
    )
    stuck_seconds: float = Field(
        60.0, ge=1, description="Restart the worker process if canceled work takes longer to stop."
    )

    def get_max_requests(self) -> int:
        return self.max_requests or REQUESTS_PER_WORKER


class Settings(AccessSettings, OverloadSettings, ModelSettings):
    """The options that `sigmaserve serve` and `sigmaserve scale` share."""

    positional_fields = ("bundle",)

    bundle: Annotated[list[Path], BeforeValidator(_split_lines)] = Field(
        [],
        description="Serve these bundle directories, which `train` wrote. The default is the "
        "built-in model, which is also named `built-in`. The variable has one path per line.",
    )
    host: str = Field("127.0.0.1", description="Listen on this address.")
    port: int = Field(
        8000, ge=0, le=65535, description="Listen on this port. With 0, a free port is selected."
    )
    root_path: Annotated[str, AfterValidator(_normalize_root_path)] = Field(
        "", description="Serve every route under this path prefix too, for a reverse proxy."
    )
    keep_alive_seconds: int = Field(
        75,
        ge=1,
        description="Close an idle connection after this many seconds. It should exceed the idle "
        "timeout of a reverse proxy.",
    )

    @classmethod
    def has_variable(cls, field_name: str) -> bool:
        return True

    def check_network_exposure(self) -> None:
        """Raise `SigmafuseError` if `host` is not loopback and has no `api_key` or `no_auth`."""
        if self.api_key or self.no_auth:
            return
        try:
            addresses = [entry[4][0] for entry in getaddrinfo(self.host or "0.0.0.0", self.port)]
        except OSError as error:
            raise self.create_listen_error(error) from error
        if not all(ip_address(address).is_loopback for address in addresses):
            raise SigmafuseError(
                f"anyone who can reach {self.host or 'this machine'} could use the model; set "
                "SIGMASERVE_API_KEY or --api-key-file, or pass --no-auth to serve without a key"
            )

    def create_listen_error(self, error: OSError) -> SigmafuseError:
        return SigmafuseError(
            f"the server cannot listen on {self.host} port {self.port}: {error.strerror}; "
            "see --host and --port"
        )

    def format_url(self, port: int) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{port}"


class ServeSettings(Settings):
    """The options of `sigmaserve serve`."""

    workers: int | None = Field(
        None,
        ge=1,
        description="Decode requests in this many processes, which share one engine process. "
        "With 1, the engine runs in the worker. The default follows the cores and the device.",
    )


class ScaleSettings(Settings):
    """The options of `sigmaserve scale`."""

    help_section = "Replicas"

    min_replicas: int = Field(2, ge=1, description="Keep this many replicas running when idle.")
    max_replicas: int = Field(
        8, ge=1, description="Run up to this many replicas under load, if resources allow."
    )
    replica_cpus: float = Field(1, ge=0.01, description="Reserve this many cores for each replica.")
    replica_gpus: float = Field(
        0, ge=0, description="Reserve this fraction of a GPU for each replica."
    )
    target_requests: int = Field(
        8, ge=1, description="Add replicas when each has more requests in progress than this."
    )
    ray_address: str | None = Field(
        None,
        description="Join the Ray cluster at this address. By default, a cluster starts on this "
        "machine.",
    )
