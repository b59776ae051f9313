"""Tests `train` under `torchrun`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch

from grid_perception.inference.bundle import Bundle
from training_runs import write_box_dataset

# Runs the real command, and records the batches and final weights of each process. Each process has its own
# cache directory, as on separate hosts, and only rank 0 has a checkpoint to resume from.
PROGRAM = """
import os, torch
rank = os.environ["RANK"]
os.environ["XDG_CACHE_HOME"] = f"{os.getcwd()}/cache{rank}"
from grid_perception.cli import main
from grid_perception.training import loop
from grid_perception.training.export import exporter
from grid_perception.training.tasks import detector

def train_and_record(model, make_batch, compute_loss, budget, checkpoint, rate, device, schedule, *options):
    if rank == "0":
        state = loop._TrainingState(model.to(memory_format=torch.channels_last), schedule)
        state.step_count = 5
        state.save_checkpoint(checkpoint)
    else:
        torch.nn.init.zeros_(next(model.parameters()))
    batch_sums = []

    def record_and_compute_loss(model, pixels, targets):
        batch_sums.append(pixels.sum())
        return compute_loss(model, pixels, targets)

    averaged_model = loop.train_model(
        model, make_batch, record_and_compute_loss, budget, checkpoint, rate, device, schedule, *options
    )
    weights = [parameter.detach() for parameter in model.parameters()]
    torch.save({"batch_sums": torch.stack(batch_sums), "weights": weights}, f"{rank}.pt")
    return averaged_model

detector.train_model = train_and_record
exporter._PROBE_TIMEOUT_CPU_S = 0
main()
"""


def test_two_processes_resume_with_distinct_batches_and_identical_weights(tmp_path):
    write_box_dataset(tmp_path / "set", 0, 4)
    (tmp_path / "program.py").write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    train = "train --recipe yolov5_bifpn --baseline --width 0.1 --side 64 --batch 2 --steps 8 --device cpu"
    result = subprocess.run(
        [sys.executable, *f"{torchrun} program.py {train} --data set --output bundle".split()],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (result.returncode, result.stdout) == (0, "bundle\n"), result.stderr
    assert result.stderr.count("Training a") == 1
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert len(first["batch_sums"]) == 3
    assert (first["batch_sums"] != second["batch_sums"]).all()
    assert all(map(torch.equal, first["weights"], second["weights"]))
    assert Bundle.from_directory(tmp_path / "bundle").manifest.recipe == "yolov5"
    assert not (tmp_path / "cache1").exists()
