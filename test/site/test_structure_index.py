"""Tests of the lookup from a position to its tower or span."""

import numpy as np
import pymap3d
import pytest

from grid_perception.site.structure_index import StructureIndex
from grid_perception.site.structures import Structure, normalize_structure_name

ORIGIN = 30.0, 114.0, 0.0


def convert_offset(east_m, north_m, origin=ORIGIN):
    """Return the latitude and longitude at an offset from `origin`."""
    return tuple(map(float, pymap3d.enu2geodetic(east_m, north_m, 0, *origin)[:2]))


def make_line(line, offsets_by_name, origin=ORIGIN):
    positions = {name: convert_offset(*offset, origin) for name, offset in offsets_by_name.items()}
    return [
        Structure(line=line, name=name, latitude=latitude, longitude=longitude, altitude_m=20)
        for name, (latitude, longitude) in positions.items()
    ]


EAST = make_line("East", {"N1": (0, 0), "N2": (0, 300), "N3": (400, 300)})


@pytest.mark.parametrize(
    ("offset", "altitude_m", "expected"),
    [
        ((0, 0), None, "East N1"),
        ((22, 5), 51.2, "East N1, height 31.2 m"),
        ((-8, 84), 40, "East N1–N2, 84 m from N1, height 20.0 m"),
        ((350, 310), -40, "East N2–N3, 350 m from N2"),
        ((-20, 320), None, "East N2"),
        ((200, 150), None, None),
    ],
)
def test_position_is_described_by_tower_or_span(offset, altitude_m, expected):
    location = StructureIndex(EAST).locate_position(*convert_offset(*offset), altitude_m)
    assert (location and location.format_description()) == expected


def test_empty_index_finds_nothing():
    index = StructureIndex([])
    assert index.locate_position(30, 114) is None
    assert index.find_photographed_structures(30, 114) == index.list_spans() == []


def test_span_crosses_the_antimeridian():
    origin = -16.8, 179.999, 0.0
    index = StructureIndex(make_line("", {"1": (0, 0), "2": (300, 0)}, origin))
    location = index.locate_position(*convert_offset(200, 0, origin))
    assert (location.structure, location.along_span_m) == ("2", 200)


@pytest.mark.parametrize(
    ("offsets_by_name", "expected_spans"),
    [
        ({"1": (0, 0), "10": (0, 900), "2": (0, 300), "9": (0, 600)}, ["1 2", "2 9", "9 10"]),
        ({"77": (0, 0), "12": (0, 300), "50": (0, 600)}, ["77 12", "12 50"]),
        ({"1": (0, 0), "1-1": (50, 0), "1-2": (100, 0), "2": (0, 50)}, ["1 1-1", "1-1 1-2", "1 2"]),
        ({"1": (0, 0), "2": (0, 400), "3": (100, 0), "4": (9000, 0)}, ["1 2", "2 3"]),
    ],
)
def test_spans_follow_the_line_in_any_listed_order(offsets_by_name, expected_spans):
    spans = StructureIndex(make_line("", offsets_by_name)).list_spans()
    assert [f"{span.start.name} {span.end.name}" for span in spans] == expected_spans


def test_object_stays_on_its_tower_beside_a_parallel_line_with_gps_error():
    index = StructureIndex(EAST + make_line("West", {"1": (-35, -100), "2": (-35, 500)}))
    rng = np.random.default_rng(0)
    offsets = rng.uniform((-10, -4), (10, 4), (200, 2)) + rng.normal(0, 3, (200, 2))
    assert {index.locate_position(*convert_offset(*offset)).label for offset in offsets} == {"East N1"}
    assert index.locate_position(*convert_offset(-30, 0)).label == "West 1–2"


@pytest.mark.parametrize(
    ("offset", "heading_deg", "expected"),
    [
        ((30, 0), 270, ["East N1", "East II N7"]),
        ((30, 0), None, ["East N1", "East II N7"]),
        ((30, 0), 90, []),
        ((0, 150), 0, []),
    ],
)
def test_photo_shows_the_tower_in_view_with_all_its_circuits(offset, heading_deg, expected):
    index = StructureIndex(EAST + make_line("East II", {"N7": (-1, 0)}))
    labels = [
        each.label for each in index.find_photographed_structures(*convert_offset(*offset), heading_deg)
    ]
    assert labels == expected
    assert len(index.list_unphotographed(labels)) == 4 - len(expected)


@pytest.mark.parametrize(
    ("position", "expected"),
    [((85.5, 44.2), "swapped"), ((44.2, -85.5), "minus"), ((44.204, 85.5), "GCJ-02")],
)
def test_mismatch_names_its_likely_cause(position, expected):
    assert expected in StructureIndex([Structure(name="1", latitude=44.2, longitude=85.5)]).describe_mismatch(
        *position
    )


def test_spellings_of_a_name_are_equal():
    assert set(map(normalize_structure_name, ["12", "#012", "12#", "１２号塔", "Tower No. 12"])) == {"12"}
    assert len(set(map(normalize_structure_name, ["12", "N12", "12-1", "12+1", "121", "120", "塔"]))) == 7
