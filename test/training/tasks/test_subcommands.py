"""Tests the dispatch of `train strand` and `train switch-reader`."""

from pathlib import Path
from unittest.mock import create_autospec

import pytest
from typer.testing import CliRunner

from grid_perception.cli import build_app
from grid_perception.core.errors import UserError
from grid_perception.training.tasks import strand, switch_regressor
from training_runs import run_command


def test_strand_subcommand_forwards_options(monkeypatch):
    train = create_autospec(strand.train_strand_bundle)
    monkeypatch.setattr(strand, "train_strand_bundle", train)
    run_command(
        "train", "strand", "out", "--photos", "a", "--photos", "b", "--skip", "c", "--detector-steps", 8
    )
    train.assert_called_once_with(
        output_directory=Path("out"),
        coco_paths=[Path("a"), Path("b")],
        excluded_paths=[Path("c")],
        attention_steps=14_000,
        detector_steps=8,
    )


def test_switch_reader_subcommand_forwards_options(monkeypatch):
    train = create_autospec(switch_regressor.train_angle_regressor)
    monkeypatch.setattr(switch_regressor, "train_angle_regressor", train)
    run_command("train", "switch-reader", "bundle", "--backgrounds", "a", "--count", 5)
    train.assert_called_once_with(
        bundle_directory=Path("bundle"), background_paths=[Path("a")], close_up_count=5, steps=17_000
    )


def test_option_value_does_not_select_subcommand(tmp_path):
    with pytest.raises(UserError, match="no such dataset"):
        run_command("train", "--task", "strand", "--data", tmp_path / "missing", "--output", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_text"),
    [
        (["train"], 2, "Missing option"),
        (["train", "--help"], 0, "switch-reader"),
        (["train", "strand"], 2, "Missing argument"),
        (["train", "strand", "--help"], 0, "conductors"),
        (["train", "switch-reader", "--help"], 0, "Close-ups"),
    ],
)
def test_usage_text_matches_selected_command(arguments, exit_code, expected_text):
    result = CliRunner().invoke(build_app(arguments), arguments)
    assert result.exit_code == exit_code
    assert expected_text in result.output
