"""One connection to an MQTT broker, driven by the caller's thread."""

from __future__ import annotations

import hashlib
import socket
import ssl
import time
from typing import Any, Callable, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from grid_perception.core.errors import UserError
from grid_perception.gateway.link_status import LinkError
from grid_perception.gateway.mqtt.payloads import encode_payload
from grid_perception.gateway.settings import MqttSettings

_MAX_PACKET_BYTES = 2**28 - 1
_PACKET_OVERHEAD_BYTES = 16  # the header and properties of a PUBLISH
_RESPONSE_TIMEOUT_S = 60.0
# Is called with the broker's reason for refusing a request, or "".
ReplyHandler = Callable[[str], None]


class Credentials(NamedTuple):
    """The password and the TLS context, either of which may be None."""

    password: bytes | None
    tls_context: ssl.SSLContext | None

    def __repr__(self) -> str:
        return "Credentials(...)"


def load_credentials(settings: MqttSettings) -> Credentials:
    """Read the password and TLS files, and raise UserError if one is unusable."""
    password = context = None
    # The messages name the setting and not its value, where a user may have written the secret itself.
    setting_name = "password_file"
    try:
        if settings.password_file:
            password = settings.password_file.read_text("utf-8-sig").rstrip("\n").encode()
        if settings.uses_tls:
            setting_name = "ca_file"
            context = ssl.create_default_context(cafile=settings.ca_file and str(settings.ca_file))
            context.minimum_version = ssl.TLSVersion.TLSv1_2
            if settings.certificate_file:
                setting_name = "certificate_file or key_file"
                # OpenSSL would otherwise prompt for the password of an encrypted key.
                context.load_cert_chain(settings.certificate_file, settings.key_file, password=lambda: b"")
    except ssl.SSLError:
        raise UserError(f"mqtt: {setting_name} is not unencrypted PEM, or the two do not match") from None
    except OSError as error:
        raise UserError(f"mqtt: {setting_name} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UserError("mqtt: password_file is not UTF-8") from None
    return Credentials(password, context)


class BrokerConnection:
    """A clean session that is never resumed, so that paho's own queue and resending stay unused.

    Topics are relative to the configured prefix. Methods raise OSError or LinkError if the connection fails.
    """

    def __init__(
        self, settings: MqttSettings, credentials: Credentials, on_message: Callable[[str, bytes, bool], None]
    ) -> None:
        """Prepare the connection. `on_message` gets a message's topic, payload and retain flag."""
        self.last_reply_s = 0.0  # on the monotonic clock
        self._settings = settings
        self._prefix = f"{settings.topic}/"
        self._is_version_5 = settings.version == "5"
        self._max_packet_bytes = _MAX_PACKET_BYTES
        self._failure = ""
        self._requests: dict[int, ReplyHandler] = {}  # by packet id
        self._replies: list[tuple[int, str]] = []
        self._waiting_since_s = 0.0
        self._client = client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            # With a constant id, the broker ends a half-open session before its will can replace the status.
            settings.client_id or f"gridperception{hashlib.sha256(self._prefix.encode()).hexdigest()[:9]}",
            protocol=mqtt.MQTTv5 if self._is_version_5 else mqtt.MQTTv311,
            reconnect_on_failure=False,
        )
        if settings.username:
            client.username_pw_set(settings.username, credentials.password)  # type: ignore[arg-type]
        if credentials.tls_context:
            client.tls_set_context(credentials.tls_context)
        client.will_set(f"{self._prefix}status", encode_payload(online=False), qos=1, retain=True)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_publish = lambda _client, _data, packet_id, code, _: self._on_reply(packet_id, code)
        client.on_subscribe = lambda _client, _data, packet_id, codes, _: self._on_reply(packet_id, codes[0])
        client.on_message = lambda _client, _data, message: on_message(
            message.topic[len(self._prefix) :], bytes(message.payload), bool(message.retain)
        )

    def connect(self) -> None:
        """Block until the broker has accepted the session."""
        self._client.connect(self._settings.host, self._settings.broker_port, self._settings.keepalive_s)
        # Nagle's algorithm would delay an event by 40 ms whenever another message precedes it.
        broker_socket: Any = self._client.socket()
        broker_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while not self._client.is_connected():  # The keepalive limits this wait.
            self.process_traffic(0.1)

    def close(self) -> None:
        """Close the socket without a DISCONNECT, so that the broker publishes the will."""
        if broker_socket := self._client.socket():
            broker_socket.close()

    def publish(self, topic: str, payload: bytes, on_reply: ReplyHandler, expiry_s: int = 0) -> None:
        """Publish at QoS 1. With `expiry_s`, the message is retained, on MQTT 5 for only that long."""
        if (
            len((self._prefix + topic).encode()) + len(payload) + _PACKET_OVERHEAD_BYTES
            > self._max_packet_bytes
        ):
            on_reply(f"{len(payload)} bytes exceed its maximum packet size")
            return
        properties = None
        if expiry_s and self._is_version_5:
            properties = Properties(PacketTypes.PUBLISH)
            properties.MessageExpiryInterval = expiry_s
        message = self._client.publish(self._prefix + topic, payload, 1, bool(expiry_s), properties)
        self._add_request(message.rc, message.mid, on_reply)

    def subscribe(self, topic: str, on_reply: ReplyHandler) -> None:
        """Subscribe at QoS 1."""
        self._add_request(*self._client.subscribe(self._prefix + topic, qos=1), on_reply)

    def process_traffic(self, timeout_s: float) -> None:
        """Send and receive, waiting at most `timeout_s` for traffic, and call the handlers."""
        try:
            result = self._client.loop(timeout_s)
        except (ValueError, KeyError) as error:  # such as a reason code that paho lacks
            raise LinkError(f"invalid packet from the broker: {error!r}") from error
        replies, self._replies = self._replies, []
        for packet_id, refusal in replies:
            self.last_reply_s = self._waiting_since_s = time.monotonic()
            if on_reply := self._requests.pop(packet_id, None):
                on_reply(refusal)
        self._check_result(result)
        # paho would wait forever for a broker that answers pings but acknowledges nothing.
        if self._requests and time.monotonic() - self._waiting_since_s > _RESPONSE_TIMEOUT_S:
            raise LinkError(f"no acknowledgement within {_RESPONSE_TIMEOUT_S:g} s")

    def _add_request(self, result: int, packet_id: Any, on_reply: ReplyHandler) -> None:
        self._check_result(result)
        if not self._requests:
            self._waiting_since_s = time.monotonic()
        self._requests[packet_id] = on_reply

    def _check_result(self, result: int) -> None:
        if result or self._failure:
            raise LinkError(self._failure or "the connection was closed")

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, code: Any, properties: Any) -> None:
        if code.is_failure:
            self._failure = f"the broker refused the connection: {code}"
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", _MAX_PACKET_BYTES)

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, code: Any, _properties: Any) -> None:
        reason = "" if str(code) in ("Unspecified error", "Normal disconnection") else f": {code}"
        self._failure = self._failure or f"the connection was closed{reason}"

    def _on_reply(self, packet_id: int, code: Any) -> None:
        # The handlers run after paho has returned, since it holds locks during its callbacks.
        self._replies.append((packet_id, str(code) if code.is_failure else ""))
