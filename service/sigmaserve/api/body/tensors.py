"""The tensor encoding of the Open Inference Protocol, with its extension for binary data."""

import json
import math
import struct
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, FailFast, NonNegativeInt, ValidationError

from sigmafuse.core.arrays import Array
from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmaserve.api.body.json_body import parse_bounded_json
from sigmaserve.api.body.limits import check_item_count
from sigmaserve.schemas import MAX_BATCH_ITEMS, UnicodeText

HEADER_LENGTH_HEADER = "Inference-Header-Content-Length"
_LENGTH_PREFIX = struct.Struct("<I")  # it precedes each element of a binary BYTES tensor
DTYPE_BY_DATATYPE = {"BYTES": np.dtype("O"), "FP32": np.dtype("<f4"), "BOOL": np.dtype("?")}
_DATATYPE_BY_DTYPE = {dtype: datatype for datatype, dtype in DTYPE_BY_DATATYPE.items()}


class _InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class _Input(BaseModel):
    name: UnicodeText
    datatype: Literal["BYTES"]
    shape: Annotated[list[NonNegativeInt], FailFast()]
    parameters: _InputParameters = _InputParameters()
    data: Annotated[list[str], FailFast()] | Annotated[list[tuple[str]], FailFast()] = []


class _OutputParameters(BaseModel):
    binary_data: bool | None = None


class _RequestedOutput(BaseModel):
    name: UnicodeText
    parameters: _OutputParameters = _OutputParameters()


class InferenceHeader(BaseModel):
    """The JSON part of a request."""

    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: Annotated[list[_Input], FailFast()]
    outputs: Annotated[list[_RequestedOutput], FailFast()] = []


def decode_tensors(
    content: bytes, limits: Limits, header_length: str | None
) -> tuple[InferenceHeader, dict[str, list[bytes | str]]]:
    """Return the header, and each input's elements: bytes from binary data, or JSON strings."""
    stream = BytesIO(content)
    if header_length is not None and not (header_length.isdecimal() and len(header_length) < 16):
        raise InputError(HEADER_LENGTH_HEADER, "expected a number of bytes")
    header_json = stream.read(int(header_length or len(content)))
    # Pydantic's JSON parser rejects an unpaired surrogate.
    members = parse_bounded_json(header_json, "body", limits, MAX_BATCH_ITEMS, dict)
    try:
        header = InferenceHeader.model_validate(members)
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
        raise InputError(".".join(map(str, details["loc"][:3])) or "body", details["msg"]) from None
    tensors: dict[str, list[bytes | str]] = {}
    element_count = 0
    for tensor in header.inputs:
        name = tensor.name[:60]
        if name in tensors:
            raise InputError(name, "was sent more than once")
        if not tensor.shape or tensor.shape[1:] not in ([], [1]):
            raise InputError(name, "expected the shape [N] or [N, 1]")
        element_count += tensor.shape[0]
        check_item_count(element_count, name, limits, MAX_BATCH_ITEMS)
        tensors[name] = list(_read_elements(tensor, stream))
        if len(tensors[name]) != math.prod(tensor.shape):
            raise InputError(name, f"the data does not match the shape {tensor.shape}")
    if stream.read(1):
        raise InputError("body", "it is longer than the sum of `binary_data_size`")
    return header, tensors


def encode_tensors(
    fields: Mapping[str, object], tensors: Mapping[str, Array], header: InferenceHeader
) -> tuple[bytes, dict[str, str]]:
    """Return the body and the headers of a response with `fields` and `tensors`."""
    binary_by_name = {output.name: output.parameters.binary_data for output in header.outputs}
    outputs, binary_parts = [], []
    for name, tensor in tensors.items():
        datatype = _DATATYPE_BY_DTYPE[tensor.dtype]
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": tensor.shape}
        if (is_binary := binary_by_name.get(name)) is None:
            is_binary = header.parameters.get("binary_data_output") is True
        if is_binary:
            binary_parts.append(_serialize_tensor(tensor))
            output["parameters"] = {"binary_data_size": len(binary_parts[-1])}
        else:
            output["data"] = tensor.ravel().tolist()
        outputs.append(output)
    header_json = json.dumps({**fields, "outputs": outputs}).encode()
    if not binary_parts:
        return header_json, {"Content-Type": "application/json"}
    headers = {HEADER_LENGTH_HEADER: str(len(header_json))}
    body = b"".join([header_json, *binary_parts])
    return body, headers | {"Content-Type": "application/octet-stream"}


def _read_elements(tensor: _Input, stream: BytesIO) -> Iterator[bytes | str]:
    if (size := tensor.parameters.binary_data_size) is None:
        yield from (item if isinstance(item, str) else item[0] for item in tensor.data)
        return
    end = stream.tell() + size
    for _ in range(tensor.shape[0]):
        [length] = _LENGTH_PREFIX.unpack(_read_exactly(stream, _LENGTH_PREFIX.size, tensor.name))
        yield _read_exactly(stream, length, tensor.name)
    if stream.tell() != end:
        raise InputError(tensor.name[:60], "the data does not match `binary_data_size`")


def _read_exactly(stream: BytesIO, size: int, name: str) -> bytes:
    if len(data := stream.read(size)) != size:
        raise InputError(name[:60], "the binary data is truncated")
    return data


def _serialize_tensor(tensor: Array) -> bytes:
    if tensor.dtype != np.object_:
        return tensor.tobytes()
    elements = [element.encode() for element in tensor.ravel()]
    return b"".join(_LENGTH_PREFIX.pack(len(element)) + element for element in elements)
