"""Publishes the journal's events and their images, and advances the cursor as the broker confirms them."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter, deque
from dataclasses import dataclass

from grid_perception.gateway.journal_monitor import JOURNAL_ERRORS, JournalConnection
from grid_perception.gateway.link_status import LinkError, LinkStatus
from grid_perception.gateway.mqtt.connection import BrokerConnection
from grid_perception.gateway.mqtt.event_cursor import EventCursor
from grid_perception.gateway.mqtt.payloads import encode_event
from grid_perception.gateway.settings import MqttSettings
from grid_perception.journal.database import Journal

_WINDOW_SIZE = 10  # unacknowledged events; with the other topics, within mosquitto's default limit of 20
_IMAGE_TIMEOUT_S = 60.0  # An image is stored after its event, once its faces are pixelated.
_IMAGE_POLL_PERIOD_S = 0.5
_MAX_IMAGE_ATTEMPTS = 3  # Some brokers disconnect a client that sends a large message.


@dataclass
class _Delivery:
    """An event that the cursor has not passed."""

    event_id: str
    outstanding_count: int  # of its messages: the event, and its image
    completed_s: float = math.inf


@dataclass
class _PendingImage:
    name: str
    delivery: _Delivery
    deadline_s: float
    next_attempt_s: float = 0.0


class EventSender:
    """Delivers each event at least once.

    A broker acknowledges a message before it has stored or forwarded it. So the cursor passes an event only
    when the same connection has survived its acknowledgement by `resend_s`.
    """

    def __init__(
        self, settings: MqttSettings, journal: JournalConnection, cursor: EventCursor, status: LinkStatus
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._cursor = cursor
        self._status = status
        self._image_attempts: Counter[str] = Counter()  # unacknowledged, by name
        if cursor.is_new and not settings.send_history:
            try:
                cursor.skip_history(journal.get_journal())
            except JOURNAL_ERRORS:  # There is no history yet.
                cursor.store_position(None)
        self.start_session()

    def start_session(self) -> None:
        """Return to the stored cursor, for a new connection."""
        self._cursor.rewind()
        self.is_delivering = False  # true once the broker has accepted an event, or none is waiting
        self._deliveries: deque[_Delivery] = deque()
        self._images: deque[_PendingImage] = deque()
        self._recent_image_names: deque[str] = deque(maxlen=64)
        self._unacknowledged_count = 0
        self._is_sending_image = False

    def send_pending(self, connection: BrokerConnection) -> None:
        """Publish the next events, or else an image, and store the cursor."""
        try:
            journal = self._journal.get_journal()
            self._send_events(connection, journal)
            if not self._unacknowledged_count:
                self._send_image(connection, journal)
        except JOURNAL_ERRORS:  # The journal's monitor reports it.
            pass
        self.is_delivering |= not self._unacknowledged_count
        last_delivery, confirmed_s = None, connection.last_reply_s - self._settings.resend_s
        while self._deliveries and self._deliveries[0].completed_s <= confirmed_s:
            last_delivery = self._deliveries.popleft()
        if last_delivery:
            self._cursor.store_position(last_delivery.event_id)

    def _send_events(self, connection: BrokerConnection, journal: Journal) -> None:
        if self._unacknowledged_count > _WINDOW_SIZE // 2:
            return
        limit = _WINDOW_SIZE - self._unacknowledged_count
        for event_id, previous_id, event in self._cursor.read_events(journal, limit):
            delivery = _Delivery(event_id, outstanding_count=1)
            self._deliveries.append(delivery)
            image_name = event.evidence.picture if event.evidence and self._settings.send_images else ""
            if image_name and image_name not in self._recent_image_names:
                delivery.outstanding_count += 1
                self._recent_image_names.append(image_name)
                self._images.append(_PendingImage(image_name, delivery, time.monotonic() + _IMAGE_TIMEOUT_S))
            self._unacknowledged_count += 1
            on_reply = functools.partial(self._on_event_reply, connection, delivery)
            connection.publish("events", encode_event(event_id, previous_id, event), on_reply)

    def _send_image(self, connection: BrokerConnection, journal: Journal) -> None:
        now_s = time.monotonic()
        while self._images and not self._is_sending_image and self._images[0].next_attempt_s <= now_s:
            image = self._images[0]
            jpeg = journal.get_image(image.name)
            self._images.popleft()
            if jpeg is None and now_s < image.deadline_s:
                image.next_attempt_s = now_s + _IMAGE_POLL_PERIOD_S
                self._images.append(image)
            elif jpeg is None:
                _complete_message(image.delivery, now_s)
            elif self._image_attempts[image.name] >= _MAX_IMAGE_ATTEMPTS:
                self._on_image_reply(connection, image, "each attempt ended the connection")
            else:
                self._image_attempts[image.name] += 1
                self._is_sending_image = True
                on_reply = functools.partial(self._on_image_reply, connection, image)
                connection.publish(f"images/{image.name}", jpeg, on_reply)

    def _on_event_reply(self, connection: BrokerConnection, delivery: _Delivery, refusal: str) -> None:
        if refusal:
            raise LinkError(f"the broker refused an event: {refusal}")
        self._unacknowledged_count -= 1
        self.is_delivering = True
        _complete_message(delivery, connection.last_reply_s)

    def _on_image_reply(self, connection: BrokerConnection, image: _PendingImage, refusal: str) -> None:
        self._is_sending_image = False
        if refusal:
            self._status.report_warning("image", f"the broker refused an image: {refusal}")
        if self._image_attempts[image.name] < _MAX_IMAGE_ATTEMPTS or not refusal:
            del self._image_attempts[image.name]
        _complete_message(image.delivery, connection.last_reply_s)


def _complete_message(delivery: _Delivery, now_s: float) -> None:
    delivery.outstanding_count -= 1
    if not delivery.outstanding_count:
        delivery.completed_s = now_s
