"""Prometheus remote write 1.0. A sender repeats a request after a 5xx, and drops it after a 4xx."""

import struct
from collections.abc import Iterator
from functools import cache
from math import isnan
from typing import Any

import cramjam
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from forecast_core.wire import MAX_BODY_BYTES, MAX_POINTS
from service.errors import MalformedWriteError, TooLargeError, WrongMediaError
from service.intake import Intake
from service.lean import Call, LeanRoute, Reply
from service.state import Service
from service.timestamps import FIRST_MILLISECONDS

_STALE_MARKER = (0x7FF0000000000002).to_bytes(8, "little")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_Field = descriptor_pb2.FieldDescriptorProto
# The part of the protocol's schema that is read: for each message, its fields in the order of their numbers.
_SCHEMA: dict[str, dict[str, "_Field.Type.ValueType | str"]] = {
    "Label": {"name": _Field.TYPE_STRING, "value": _Field.TYPE_STRING},
    "Sample": {"value": _Field.TYPE_DOUBLE, "timestamp": _Field.TYPE_INT64},
    "TimeSeries": {"labels": "Label", "samples": "Sample"},
    "WriteRequest": {"timeseries": "TimeSeries"},
}


async def post_write(service: Service, call: Call) -> Reply:
    """Prometheus remote write 1.0. A series' id is its name and sorted labels, such as `up{job="node"}`."""
    content_type = call.headers.get(b"content-type", b"")
    if not content_type.startswith(b"application/x-protobuf") or b"write.v2" in content_type:
        raise WrongMediaError("send remote write 1.0: a prometheus.WriteRequest, as application/x-protobuf")
    request = _decode(call.body)
    if len(request.timeseries) > MAX_POINTS or sum(len(series.samples) for series in request.timeseries) > MAX_POINTS:
        raise TooLargeError(f"a request may hold at most {MAX_POINTS} samples: lower max_samples_per_send")
    observations = list(_observations(request))
    intake = Intake(observations, service.registry.lineup)
    await intake.store(service.writer, service.metrics)
    if rejected := intake.rejected():
        series_id = observations[rejected[0]["index"]]["series_id"]
        raise MalformedWriteError(
            f"{intake.accepted} samples were stored and {len(rejected)} rejected, "
            f"the first in {series_id[:200]}: {rejected[0]['reason']}"
        )
    return 204, b""


def _decode(body: bytes) -> Any:
    try:
        if cramjam.snappy.decompress_raw_len(body) > MAX_BODY_BYTES:
            raise TooLargeError(f"decompressed, a body may hold at most {MAX_BODY_BYTES // 2**20} MiB")
        return write_request_type().FromString(bytes(cramjam.snappy.decompress_raw(body)))
    except (cramjam.DecompressionError, DecodeError) as error:
        raise MalformedWriteError(f"the body is not a snappy-compressed WriteRequest: {error}") from None


def _observations(request: Any) -> Iterator[dict[str, Any]]:
    for series in request.timeseries:
        labels = {label.name: label.value for label in series.labels if label.value}
        name = labels.pop("__name__", "")
        pairs = ",".join([f'{key}="{value.translate(_ESCAPES)}"' for key, value in sorted(labels.items())])
        series_id = f"{name}{{{pairs}}}" if pairs else name
        for sample in series.samples:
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


ROUTE = LeanRoute("POST", "/api/v1/write", "write", post_write, bytes)
