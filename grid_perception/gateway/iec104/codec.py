"""Encodes and decodes the ASDUs of single points, double points and the general interrogation.

hat-drivers' `iec104.Connection` sends one point per frame, and raises on a private type. So the gateway uses
the two layers below it: `apci`, and the ASDU encoder.
"""

from __future__ import annotations

import datetime
from typing import Any, Iterator, Mapping, NamedTuple

from hat.drivers.iec60870.encodings import iec101

from grid_perception.gateway.link_status import LinkError
from grid_perception.gateway.point_values import PointValue, Quality
from grid_perception.site.switch_positions import ON

# Type identifiers.
END_OF_INITIALIZATION, INTERROGATION = 70, 100
# 2 and 4 have the short time tags of IEC 60870-5-101, which some RTUs also send over TCP.
POINT_TYPES = (1, 2, 3, 4, 30, 31)
# Causes of transmission.
SPONTANEOUS, ACTIVATION, CONFIRMATION, TERMINATION, INTERROGATED = 3, 6, 7, 10, 20
UNKNOWN_TYPE, UNKNOWN_CAUSE, UNKNOWN_COMMON_ADDRESS, UNKNOWN_IOA = 44, 45, 46, 47
BROADCAST_ADDRESS = 65535
STATION_INTERROGATION = bytes([0, 0, 0, 20])  # the information object: IOA 0, and the qualifier
HEADER_SIZE = 6
_MAX_ASDU_SIZE = 249
_NEGATIVE_BIT, _TEST_BIT, _CAUSE_MASK = 0x40, 0x80, 0x3F
_QUALITY_FIELDS = (Quality.INVALID, Quality.NOT_TOPICAL, Quality.SUBSTITUTED, Quality.BLOCKED)
_TYPE_NAMES = {
    (False, False): "M_SP_NA",
    (True, False): "M_DP_NA",
    (False, True): "M_SP_TB",
    (True, True): "M_DP_TB",
}  # by is_double and has_time_tag
_encoder = iec101.Encoder(iec101.CauseSize.TWO, iec101.AsduAddressSize.TWO, iec101.IoAddressSize.THREE)


class Header(NamedTuple):
    """The data unit identifier of an ASDU."""

    type_id: int
    cause: int
    is_negative: bool
    is_test: bool
    originator: int
    common_address: int


class ReceivedPoint(NamedTuple):
    """One information object. `time` is naive, and None without a complete, valid time tag."""

    ioa: int
    value: PointValue
    time: datetime.datetime | None


def get_clock_time(time_zone: str) -> datetime.datetime:
    """Return the current time as a naive datetime, in `time_zone`: "utc" or "local"."""
    return datetime.datetime.now(datetime.timezone.utc if time_zone == "utc" else None).replace(tzinfo=None)


def decode_header(asdu: bytes) -> Header:
    """Return the header of `asdu`, or raise LinkError if it is truncated."""
    if len(asdu) < HEADER_SIZE:
        raise LinkError(f"received an ASDU of only {len(asdu)} bytes")
    cause = asdu[2]
    flags = bool(cause & _NEGATIVE_BIT), bool(cause & _TEST_BIT)
    return Header(asdu[0], cause & _CAUSE_MASK, *flags, asdu[3], int.from_bytes(asdu[4:6], "little"))


def decode_points(asdu: bytes) -> list[ReceivedPoint]:
    """Return the points of an ASDU of `POINT_TYPES`, or raise LinkError if its length is wrong."""
    try:
        decoded, excess_bytes = _encoder.decode_asdu(asdu)
    except (IndexError, ValueError) as error:
        raise LinkError(f"received a truncated ASDU of type {asdu[0]}") from error
    if excess_bytes:
        raise LinkError(f"received an ASDU of type {asdu[0]} with {len(excess_bytes)} excess bytes")
    return [
        ReceivedPoint(entry.address + index, _decode_element(element), _decode_time_tag(entry.time))
        for entry in decoded.ios
        for index, element in enumerate(entry.elements)
    ]


def encode_points(
    points: Mapping[int, PointValue],
    common_address: int,
    cause: int,
    time: datetime.datetime | None = None,
    originator: int = 0,
) -> Iterator[bytes]:
    """Yield the fewest ASDUs that hold `points`, which are keyed by IOA, with the time tag `time` if any."""
    time_tag = _encode_time_tag(time) if time else None
    objects_per_asdu = (_MAX_ASDU_SIZE - HEADER_SIZE) // (11 if time else 4)
    full_cause = iec101.Cause(iec101.CauseType(cause), False, False, originator)
    for is_double in (False, True):
        type_name = _TYPE_NAMES[is_double, time is not None]
        element_class = getattr(iec101, f"IoElement_{type_name}")
        entries = [
            iec101.IO(ioa, [element_class(*_encode_value(point))], time_tag)
            for ioa, point in points.items()
            if point.is_double == is_double
        ]
        for start in range(0, len(entries), objects_per_asdu):
            chunk = entries[start : start + objects_per_asdu]
            yield _encoder.encode_asdu(
                iec101.ASDU(iec101.AsduType[type_name], full_cause, common_address, chunk)
            )


def encode_interrogation(common_address: int) -> bytes:
    """Return the request for a general interrogation of the station `common_address`."""
    header = bytes([INTERROGATION, 1, ACTIVATION, 0]) + common_address.to_bytes(2, "little")
    return header + STATION_INTERROGATION


def encode_reply(request: bytes, cause: int, is_negative: bool = False, common_address: int = 0) -> bytes:
    """Return `request` mirrored with `cause`, and with `common_address` unless that is 0."""
    reply = bytearray(request)
    reply[2] = request[2] & _TEST_BIT | cause | (_NEGATIVE_BIT if is_negative else 0)
    if common_address:
        reply[4:6] = common_address.to_bytes(2, "little")
    return bytes(reply)


def _decode_element(element: Any) -> PointValue:
    quality = Quality(sum(bit.value for bit, is_set in zip(_QUALITY_FIELDS, element.quality) if is_set))
    if isinstance(element.value, iec101.SingleValue):
        return PointValue.from_flag(element.value is iec101.SingleValue.ON, quality)
    return PointValue(element.value.value, quality)


def _encode_value(point: PointValue) -> tuple[Any, Any]:
    quality = iec101.IndicationQuality(*(bit in point.quality for bit in _QUALITY_FIELDS))
    if point.is_double:
        return iec101.DoubleValue(point.value), quality
    return iec101.SingleValue(int(point.value == ON)), quality


def _decode_time_tag(tag: Any) -> datetime.datetime | None:
    # hat-drivers' own conversions always use the machine's time zone.
    if tag is None or tag.invalid or tag.years is None:
        return None
    try:
        minute = datetime.datetime(2000 + tag.years, tag.months, tag.day_of_month, tag.hours, tag.minutes)
    except ValueError:
        return None
    return minute + datetime.timedelta(milliseconds=tag.milliseconds)


def _encode_time_tag(time: datetime.datetime) -> Any:
    return iec101.Time(
        size=iec101.TimeSize.SEVEN,
        milliseconds=time.second * 1000 + time.microsecond // 1000,
        invalid=False,
        substituted=False,
        minutes=time.minute,
        summer_time=False,
        hours=time.hour,
        day_of_week=time.isoweekday(),
        day_of_month=time.day,
        months=time.month,
        years=time.year % 100,
    )
