"""Tests that commands reject oversized input with a specific error, under a memory limit."""

import resource
import subprocess
import sys
import zipfile

import cv2
import pytest

from synthetic_images import render_red_boxes

MEMORY_LIMIT_BYTES = 1500 << 20


def write_oversized_image(path):
    path.write_bytes(b"P5 60000 60000 255\n" + bytes(100))


def write_oversized_file(path):
    with path.open("wb") as file:
        file.truncate(3 << 30)


def write_deeply_nested_yaml(path):
    path.write_text("stations: " + "[" * 5000 + "]" * 5000)


def write_yaml_alias_bomb(path):
    lines = [f"k{n + 1}: &k{n + 1} {{<<: [{', '.join([f'*k{n}'] * 9)}]}}" for n in range(12)]
    path.write_text("\n".join(["k0: &k0 {a: b}", *lines]))


def write_zip_bomb_workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sharedStrings.xml", bytes(30 << 20))


@pytest.mark.parametrize(
    ("command_line", "write_input", "message"),
    [
        ("detect safety big.pgm", write_oversized_image, "the limit is 160 megapixels"),
        ("detect safety big.jpg", write_oversized_file, "limit of 1024 MB"),
        ("replay a.jpg --site site.yaml", write_oversized_file, "limit of 2 MB"),
        ("replay a.jpg --site site.yaml", write_deeply_nested_yaml, "site.yaml: not YAML"),
        ("replay a.jpg --profile profile.yaml", write_yaml_alias_bomb, "its aliases expand to more than"),
        ("audit a.jpg --bill bill.xlsx", write_zip_bomb_workbook, "limit of 20 MB"),
    ],
)
def test_oversized_input_is_rejected_under_memory_limit(tmp_path, command_line, write_input, message):
    cv2.imwrite(str(tmp_path / "a.jpg"), render_red_boxes())
    write_input(tmp_path / command_line.split()[-1])
    result = subprocess.run(
        [sys.executable, "-m", "grid_perception", *command_line.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES)),
    )
    assert result.returncode in (1, 2) and result.stdout == ""
    assert message in result.stderr and "Traceback" not in result.stderr
