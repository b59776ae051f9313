import pytest

from alarm_driver import FakeDetection, make_observation, render_wall_jpeg
from grid_perception.alarms.engine import AlarmEngine
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.journal.writer import JournalWriter


def test_pixelate_faces_requires_an_anonymizer(tmp_path):
    with pytest.raises(ValueError, match="pixelate_faces"):
        AlarmEngine(JournalWriter(tmp_path, limit_mb=10), None, [].extend)


@pytest.mark.parametrize(("pixelate_faces", "expected_suffix"), [(True, b"anonymized"), (False, b"")])
def test_anonymizer_is_applied_only_with_pixelate_faces(tmp_path, pixelate_faces, expected_suffix):
    events, settings = [], AlarmSettings(pixelate_faces=pixelate_faces)
    engine = AlarmEngine(
        JournalWriter(tmp_path, limit_mb=10), lambda jpeg, *_: jpeg + b"anonymized", events.extend, settings
    )
    original = render_wall_jpeg(0)
    engine.process_observation(make_observation([FakeDetection("broken_strand")], 1, jpeg=original))
    (event,) = events
    assert engine.get_evidence_image(event.evidence.picture) == original + expected_suffix
    assert event.evidence.jpeg is None
    engine.close()
