"""Tests the training loop, its checkpoints and its schedule."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.profiler import profile

from grid_perception.core.errors import UserError
from grid_perception.training import loop, optimiser
from grid_perception.training.loop import Budget, train_model
from grid_perception.training.schedule import Schedule


def train_brightness_model(checkpoint, budget, width=32, schedule=None, on_step=lambda model: None):
    """Train a small network to regress image brightness, and return the loss of each step."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.Conv2d(width, width, 3))
    losses = []

    def make_batch(rng):
        levels = rng.integers(0, 256, (16, 1, 1, 1), np.uint8)
        return np.tile(levels, (1, 3, 3, 3)), torch.from_numpy(levels) / 128

    def compute_loss(model, pixels, targets):
        loss = (model(pixels).float() - targets).square().mean()
        losses.append(loss.item())
        on_step(model)
        return loss

    train_model(model, make_batch, compute_loss, budget, checkpoint, device="cpu", schedule=schedule)
    return losses


def test_resumed_run_restores_weights_and_runs_remaining_steps(tmp_path):
    initial_losses = train_brightness_model(tmp_path / "run.pt", Budget(steps=300))
    resumed_losses = train_brightness_model(tmp_path / "run.pt", Budget(steps=310))
    assert (len(initial_losses), len(resumed_losses)) == (300, 10)
    assert resumed_losses[0] < initial_losses[0] / 4


def test_loader_workers_produce_distinct_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_count_loader_workers", lambda device: 2)
    assert len(set(train_brightness_model(tmp_path / "run.pt", Budget(steps=4)))) == 4


def test_muon_does_not_emulate_bfloat16(monkeypatch):
    monkeypatch.setattr(optimiser, "has_bfloat16", lambda device: False)
    layer = nn.Linear(32, 32)
    layer(torch.ones(32)).sum().backward()
    with profile(record_shapes=True) as profiler:
        optimiser.MixedOptimiser(layer).step(1e-3)
    assert {event.input_dtypes[0] for event in profiler.events() if event.name == "aten::mm"} == {"float"}


def test_batch_norm_statistics_stay_frozen_after_resume(tmp_path):
    running_means = []

    def record_running_mean(model):
        running_means.append(model[1].running_mean[0].item())

    schedule = Schedule(batch_norm_freeze_fraction=0.3)
    for steps in (10, 12):
        train_brightness_model(tmp_path / "run.pt", Budget(steps), 32, schedule, record_running_mean)
    assert len(running_means) == 12
    assert len(set(running_means[:3])) == 3
    assert len(set(running_means[2:])) == 1


def test_time_budget_stops_training_and_persists_in_checkpoint(tmp_path):
    assert train_brightness_model(tmp_path / "run.pt", Budget(minutes=0.005))
    assert not train_brightness_model(tmp_path / "run.pt", Budget(minutes=0.005))


def test_incompatible_checkpoint_is_rejected(tmp_path):
    train_brightness_model(tmp_path / "run.pt", Budget(steps=1))
    with pytest.raises(UserError, match=r"cannot resume.*size mismatch"):
        train_brightness_model(tmp_path / "run.pt", Budget(steps=2), width=48)
    torch.save({"parts": print}, tmp_path / "run.pt")
    with pytest.raises(UserError, match="cannot resume"):
        train_brightness_model(tmp_path / "run.pt", Budget(steps=2))


def test_learning_rate_warms_up_then_decays():
    factors = [Schedule().compute_rate_factor(progress) for progress in (0, 0.03, 0.515, 1)]
    assert factors == pytest.approx([0.05, 1, 0.51, 0.02], abs=0.005)


def test_accumulated_step_equals_step_on_whole_batch(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 3, 3, 3), np.uint8)

    def train_one_step(accumulation_count):
        torch.manual_seed(0)
        batches = iter(np.split(pixels, accumulation_count))
        model = nn.Conv2d(3, 1, 3)
        train_model(
            model,
            lambda rng: (next(batches), 0),
            lambda model, inputs, _: model(inputs / 255).float().square().mean(),
            Budget(steps=1),
            tmp_path / f"{accumulation_count}.pt",
            device="cpu",
            accumulation_count=accumulation_count,
        )
        return model.weight.grad

    torch.testing.assert_close(train_one_step(4), train_one_step(1), rtol=0.02, atol=0.002)
