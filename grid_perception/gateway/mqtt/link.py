"""The MQTT link: its connection loop, and the retained topics."""

from __future__ import annotations

import functools
import math
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping

from grid_perception.gateway.journal_monitor import JournalConnection
from grid_perception.gateway.link_status import LinkError, LinkStatus
from grid_perception.gateway.mqtt.connection import BrokerConnection, load_credentials
from grid_perception.gateway.mqtt.event_cursor import EventCursor
from grid_perception.gateway.mqtt.event_sender import EventSender
from grid_perception.gateway.mqtt.inputs import MqttInputs
from grid_perception.gateway.mqtt.payloads import encode_payload, format_time
from grid_perception.gateway.settings import MqttSettings

STATE_DIRECTORY_NAME = "gateway"  # in the journal's directory
_POLL_PERIOD_S = 0.02  # of the journal, so this bounds an event's latency
_REFRESH_PERIOD_S = 10.0
_EXPIRY_S = 30  # of a retained message, so that a dead gateway's state does not stay on the broker


@dataclass
class _RetainedTopic:
    fields: Mapping[str, Any] | None = None  # as last published
    published_s: float = -math.inf
    is_in_flight: bool = False


class MqttLink:
    """Publishes events and state, and receives inputs. It reconnects after each failure."""

    def __init__(
        self,
        settings: MqttSettings,
        data_dir: Path,
        status: LinkStatus,
        inputs: MqttInputs,
        get_retained_fields: Callable[[], Mapping[str, Mapping[str, Any]]],
    ) -> None:
        """Create the link, and raise UserError if a credential file is unusable.

        Args:
            settings: The broker and the topic prefix.
            data_dir: The journal's directory.
            status: Receives the link's state.
            inputs: Handles incoming messages.
            get_retained_fields: Returns the fields of each retained topic, as a new object after a change.
        """
        self._settings = settings
        self._credentials = load_credentials(settings)
        self._data_dir = data_dir
        self._status = status
        self._inputs = inputs
        self._get_retained_fields = get_retained_fields

    def run_until(self, stop_event: threading.Event) -> None:
        """Maintain the connection until `stop_event` is set."""
        settings = self._settings
        with closing(JournalConnection(self._data_dir)) as journal:
            cursor = EventCursor(self._data_dir / STATE_DIRECTORY_NAME / "mqtt_cursor", self._status)
            sender = EventSender(settings, journal, cursor, self._status)
            while not stop_event.is_set():
                connection = BrokerConnection(settings, self._credentials, self._inputs.on_message)
                try:
                    with closing(connection):
                        self._run_session(connection, sender, stop_event)
                except (OSError, LinkError) as error:
                    cause = getattr(error, "strerror", None) or error
                    self._status.report_fault(f"{settings.host}:{settings.broker_port}: {cause}")
                    self._inputs.invalidate_positions()
                    stop_event.wait(self._status.take_retry_delay_s())

    def _run_session(
        self, connection: BrokerConnection, sender: EventSender, stop_event: threading.Event
    ) -> None:
        connection.connect()
        sender.start_session()
        retained_topics: dict[str, _RetainedTopic] = {}
        # The link is not up until the broker has accepted these, so that a repeated refusal is a dead link.
        unconfirmed_topics = {"status", *self._inputs.handlers}

        def on_reply(topic: str, refusal: str) -> None:
            if refusal and topic in unconfirmed_topics:
                raise LinkError(f"the broker refused the topic {topic}: {refusal}")
            if refusal:
                self._status.report_warning(topic, f"the broker refused the topic {topic}: {refusal}")
            unconfirmed_topics.discard(topic)
            if topic in retained_topics:
                retained_topics[topic].is_in_flight = False

        for topic in self._inputs.handlers:
            connection.subscribe(topic, functools.partial(on_reply, topic))
        while not stop_event.is_set():
            sender.send_pending(connection)
            now_s = time.monotonic()
            for topic, fields in self._get_retained_fields().items():
                last = retained_topics.get(topic, _RetainedTopic())
                is_due = fields is not last.fields or now_s - last.published_s >= _REFRESH_PERIOD_S
                if is_due and not last.is_in_flight:
                    retained_topics[topic] = _RetainedTopic(fields, now_s, is_in_flight=True)
                    payload = encode_payload(time=format_time(time.time_ns()), **fields)
                    connection.publish(topic, payload, functools.partial(on_reply, topic), _EXPIRY_S)
            for payload in self._inputs.drain_replies():
                connection.publish("replies", payload, functools.partial(on_reply, "replies"))
            connection.process_traffic(_POLL_PERIOD_S)
            if sender.is_delivering and not unconfirmed_topics:
                self._status.report_up()
