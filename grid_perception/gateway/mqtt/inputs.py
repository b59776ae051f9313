"""The messages that the gateway accepts over MQTT: switch positions and acknowledgements."""

import functools
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Collection, Dict, List, Literal, Mapping, Optional, Set

from pydantic import AwareDatetime, Field, ValidationError

from grid_perception.alarms.records import OperatorCommand
from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.gateway.link_status import LinkStatus
from grid_perception.gateway.mqtt.payloads import encode_payload
from grid_perception.gateway.settings import MqttSettings
from grid_perception.journal.command_queue import submit_command
from grid_perception.journal.database import open_journal

MAX_INPUT_BYTES = 1 << 20
_MAX_ASSET_COUNT = 20_000
_MAX_PENDING_COMMANDS = 100
_MAX_CLOCK_LEAD_S = 10.0
# Is called with position names by asset name, and their age in seconds.
PositionPublisher = Callable[[Mapping[str, str], float], None]


class _Positions(StrictModel):
    version: Literal[1] = 1
    positions: Dict[str, Optional[str]] = Field(max_length=_MAX_ASSET_COUNT)
    time: Optional[AwareDatetime] = None


class _Acknowledgement(StrictModel):
    version: Literal[1] = 1
    id: str = Field(min_length=1, max_length=200)
    user: str = Field(pattern=r"\S", max_length=200)
    note: str = Field(default="", max_length=2000)
    request_id: str = Field(default="", max_length=200)


class MqttInputs:
    """Validates and applies incoming messages, on the topics that the settings enable."""

    def __init__(
        self,
        settings: MqttSettings,
        data_dir: Path,
        status: LinkStatus,
        publish_positions: PositionPublisher,
        rtu_assets: Collection[str],
    ) -> None:
        """Create the handlers. Positions of `rtu_assets` are ignored, since the RTU is their source."""
        self._data_dir = data_dir
        self._status = status
        self._publish_positions = publish_positions
        self._rtu_assets = rtu_assets
        self._reported_assets: Set[str] = set()
        self._executor = ThreadPoolExecutor(1)  # A command waits for the alarm node.
        self._pending_count = 0
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.handlers: Dict[str, Callable[[bytes, bool], None]] = {}  # by topic
        if settings.accept_positions:
            self.handlers["positions"] = self._apply_positions
        if settings.accept_acknowledgements:
            self.handlers["acknowledge"] = self._submit_acknowledgement

    def on_message(self, topic: str, payload: bytes, is_retained: bool) -> None:
        """Apply one message, or record a warning that states why it was ignored."""
        if topic not in self.handlers:
            return
        try:
            if len(payload) > MAX_INPUT_BYTES:
                raise UserError(f"it is larger than the limit of {MAX_INPUT_BYTES >> 20} MB")
            self.handlers[topic](payload, is_retained)
        except ValidationError as error:
            details = error.errors()[0]
            location = "".join(f"{key}: " for key in details["loc"])
            self._status.report_warning(topic, f"ignored a message on {topic}: {location}{details['msg']}")
        except UserError as error:
            self._status.report_warning(topic, f"ignored a message on {topic}: {error}")

    def drain_replies(self) -> List[bytes]:
        """Return the payloads of the replies to the commands that have finished."""
        replies = [self._replies.get() for _ in range(self._replies.qsize())]
        self._pending_count -= len(replies)
        return replies

    def invalidate_positions(self) -> None:
        """Publish that the positions received so far are no longer known, as after a disconnection."""
        if self._reported_assets:
            self._publish_positions(dict.fromkeys(self._reported_assets, ""), 0.0)
            self._reported_assets = set()

    def _apply_positions(self, payload: bytes, is_retained: bool) -> None:
        message = _Positions.model_validate_json(payload)
        if is_retained and message.time is None:
            raise UserError("it is retained and has no time, so its age is unknown")
        age_s = time.time() - message.time.timestamp() if message.time else 0.0
        if age_s < -_MAX_CLOCK_LEAD_S:
            raise UserError(f"its time is {-age_s:.0f} s in the future")
        positions = {
            asset: position or ""
            for asset, position in message.positions.items()
            if asset not in self._rtu_assets
        }
        if len(positions) < len(message.positions):
            self._status.report_warning("source", "ignored the positions of assets that the RTU reports")
        if len(self._reported_assets) < _MAX_ASSET_COUNT:
            self._reported_assets.update(positions)
        self._publish_positions(positions, max(age_s, 0.0))

    def _submit_acknowledgement(self, payload: bytes, is_retained: bool) -> None:
        request = _Acknowledgement.model_validate_json(payload)
        if is_retained:
            raise UserError("it is retained, so it would be executed again at each connection")
        if self._pending_count >= _MAX_PENDING_COMMANDS:
            raise UserError(f"{_MAX_PENDING_COMMANDS} acknowledgements are pending")
        self._pending_count += 1
        self._executor.submit(self._execute_acknowledgement, request)

    def _execute_acknowledgement(self, request: _Acknowledgement) -> None:
        user = f"{request.user.strip()} (MQTT)"
        command = OperatorCommand(verb="acknowledge", target=request.id, user=user, note=request.note)
        encode_reply = functools.partial(encode_payload, request_id=request.request_id, id=request.id)
        try:
            with open_journal(self._data_dir) as journal:
                reply = encode_reply(accepted=True, message=submit_command(journal, command))
        except (UserError, OSError) as error:
            reply = encode_reply(accepted=False, message=str(error))
        self._replies.put(reply)
