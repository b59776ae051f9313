import json
import os
from pathlib import Path

from batch_runs import collect_outputs, set_up_working_directory, start_command


def test_audit_replay_and_report_accept_non_utf8_file_names(tmp_path, monkeypatch):
    set_up_working_directory(tmp_path, monkeypatch)
    directory = Path(os.fsdecode("杆塔".encode("gbk")))
    directory.mkdir()
    Path("photos/1.jpg").rename(directory / os.fsdecode("一号.jpg".encode("gbk")))
    Path("profile.yaml").write_text("detectors: [safety]\nmodels: {safety: {model: safety}}")

    audit = start_command("audit", directory, "--model", "component", "--threads", "1")
    (_, structures_csv, *_), _ = collect_outputs(audit)
    assert b"each photo alone,insulator,1" in structures_csv

    replay = start_command("replay", directory, "--profile", "profile.yaml", "--data-dir", "journal")
    (stdout, *_), _ = collect_outputs(replay)
    assert json.loads(stdout)["kind"] == "no_helmet"

    collect_outputs(start_command("report", "journal"))
