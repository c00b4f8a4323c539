"""Prometheus remote write 1.0. A sender repeats a request after a 5xx, and drops it after a 4xx."""

import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from math import isnan
from typing import Any, NamedTuple

import cramjam
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from rollcast_core.table import MAX_ID_BYTES
from rollcast_core.wire import MAX_BODY_BYTES, MAX_POINTS
from rollcast_service.errors import MalformedWriteError, TooLargeError
from rollcast_service.ingest.timestamps import FIRST_MILLISECONDS

_MAX_LABELS = 1_000_000
_STALE_MARKER = (0x7FF0000000000002).to_bytes(8, "little")
_is_classic_metric = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*").fullmatch
_Field = descriptor_pb2.FieldDescriptorProto
# The part of the protocol's schema that is read: for each message, its fields in the order of their numbers.
_SCHEMA: dict[str, dict[str, "_Field.Type.ValueType | str"]] = {
    "Label": {"name": _Field.TYPE_STRING, "value": _Field.TYPE_STRING},
    "Sample": {"value": _Field.TYPE_DOUBLE, "timestamp": _Field.TYPE_INT64},
    "TimeSeries": {"labels": "Label", "samples": "Sample"},
    "WriteRequest": {"timeseries": "TimeSeries"},
}


class RemoteWrite(NamedTuple):
    observations: list[dict[str, Any]]
    problems: list[str]
    """Of the series that could not be read."""
    unread_samples: int


def read_write_request(body: bytes) -> RemoteWrite:
    all_series = _decode(body).timeseries
    if len(all_series) > MAX_POINTS or sum(len(series.samples) for series in all_series) > MAX_POINTS:
        raise TooLargeError(f"a request may hold at most {MAX_POINTS} samples: lower max_samples_per_send")
    if sum(len(series.labels) for series in all_series) > _MAX_LABELS:
        raise TooLargeError(f"a request may hold at most {_MAX_LABELS} labels: lower max_samples_per_send")
    observations: list[dict[str, Any]] = []
    problems, unread_samples = [], 0
    for series in all_series:
        try:
            observations += _observations(_series_id(series.labels), series.samples)
        except MalformedWriteError as error:
            problems.append(str(error))
            unread_samples += len(series.samples)
    return RemoteWrite(observations, problems, unread_samples)


def _decode(body: bytes) -> Any:
    try:
        if cramjam.snappy.decompress_raw_len(body) > MAX_BODY_BYTES:
            raise TooLargeError(f"decompressed, a body may hold at most {MAX_BODY_BYTES // 2**20} MiB")
        return write_request_type().FromString(bytes(cramjam.snappy.decompress_raw(body)))
    except (cramjam.DecompressionError, DecodeError) as error:
        raise MalformedWriteError(f"the body is not a snappy-compressed WriteRequest: {error}") from None


def _series_id(labels: Sequence[Any]) -> str:
    """As PromQL writes the series. Names beyond the classic alphabet are quoted, so that no two series share an id."""
    values = {label.name: label.value for label in labels}
    is_valid = len(values) == len(labels) > 0 and "" not in values
    name = values.pop("__name__", "")
    parts = [f"{_label_name(key)}={_quoted(value)}" for key, value in sorted(values.items()) if value]
    if name and not _is_classic_metric(name):
        name, parts = "", [_quoted(name), *parts]
    series_id = f"{name}{{{','.join(parts)}}}" if parts else name
    if not is_valid:
        raise MalformedWriteError(f"{series_id[:200] or '{}'}: a series needs labels, each with a name of its own")
    if len(series_id.encode()) > MAX_ID_BYTES:  # here, since each of its samples would pay for a long one
        raise MalformedWriteError(f"{series_id[:200]}: a series' name and labels may take {MAX_ID_BYTES} bytes")
    return series_id


def _label_name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _quoted(name)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'


def _observations(series_id: str, samples: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for sample in samples:
        value = sample.value
        # A stale marker says that the series has ended, and is no reading. Any other NaN is a missing one.
        if not isnan(value):
            yield {"series_id": series_id, "timestamp": _epoch(sample.timestamp), "value": value}
        elif struct.pack("<d", value) != _STALE_MARKER:
            yield {"series_id": series_id, "timestamp": _epoch(sample.timestamp), "value": None}


def _epoch(milliseconds: int) -> float:
    """Small epochs are read as seconds."""
    return milliseconds if abs(milliseconds) >= FIRST_MILLISECONDS else milliseconds / 1000


@cache
def write_request_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="remote_write.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            if isinstance(kind, str):
                message.field.add(name=field, number=number, label=_Field.LABEL_REPEATED, type_name=kind)
            else:
                message.field.add(name=field, number=number, type=kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("WriteRequest"))
