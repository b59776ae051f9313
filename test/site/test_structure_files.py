"""Tests of the structure lists, as utilities export them."""

import json
import zipfile

import openpyxl
import pytest

from grid_perception.core.errors import UserError
from grid_perception.site.model import Site, load_site

EXPECTED = [("东线", "01", 30.25, 114.5), ("东线", "02", 30.2525, 114.5)]
CHINESE_CSV = """某线路杆塔台账

序号,线路名称,杆塔号,塔型,经度（°）,纬度（°）,塔高
,,,,度,度,米
1,东线,01,直线塔,114°30′00″,30°15′00″,42
,,,,,,
2,,02,耐张塔,东经114度30分0秒,北纬30度15分9秒,36
,,合计,,,,
"""
KML = """<?xml version="1.0" encoding="{encoding}"?>
<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>export.kml</name>
<Folder><name>东线</name>
<Placemark><name>route</name><LineString><coordinates>114,30 115,31</coordinates></LineString></Placemark>
<Folder><name>杆塔</name>
<Placemark><name>01</name><Point><coordinates> 114.5,30.25,12 </coordinates></Point></Placemark>
<Placemark><ExtendedData><Data name="杆塔号"><value>02</value></Data></ExtendedData>
<Point><altitudeMode>absolute</altitudeMode><coordinates>114.5,30.2525,35</coordinates></Point></Placemark>
</Folder></Folder></Document></kml>"""


def format_geojson(crs="urn:ogc:def:crs:OGC:1.3:CRS84"):
    geometries = [
        {"type": "Point", "coordinates": [114.5, 30.25, 0]},
        {"type": "MultiPoint", "coordinates": [[114.5, 30.2525, 21]]},
        {"type": "LineString", "coordinates": [[114, 30], [115, 31]]},
    ]
    features = [
        {
            "type": "Feature",
            "geometry": geometry,
            "properties": {"LINE_NAME": "东线", "Tower_No": f"0{number}"},
        }
        for number, geometry in enumerate(geometries, start=1)
    ]
    return json.dumps(
        {"type": "FeatureCollection", "crs": {"properties": {"name": crs}}, "features": features}
    )


def load_structures(directory, name, content):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_site(directory / name).structures


def list_positions(structures):
    return [(each.line, each.name, round(each.latitude, 7), round(each.longitude, 7)) for each in structures]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "line,name,lat,lon\n东线,01,30.25,114.5\n东线,02,30.2525,114.5\n东线,02,30.2525,114.5"),
        ("a.CSV", "Tower No.;Longitude;Latitude;Line\r\n01;114,5;30,25;东线\r\n02;114,5;30,2525;东线"),
        (
            "a.txt",
            "Pole\tLine\tLat\tLong\n01\t东线\tN30 15\t114:30E\n02\t东线\t30 15.15N\t114.5°".encode("utf-16"),
        ),
        ("a.csv", "线路,塔号,纬度(GCJ02),纬度(WGS84),经度\n东线,01,1,30.25,114.5\n东线,02,1,30.2525,114.5"),
        ("a.csv", CHINESE_CSV.encode("gbk")),
        ("a.csv", CHINESE_CSV.encode("utf-8-sig")),
        ("a.geojson", format_geojson()),
        ("a.json", format_geojson("EPSG:4490").encode("utf-8-sig")),
        ("a.kml", KML.format(encoding="UTF-8")),
        ("a.kml", KML.format(encoding="GBK").encode("gbk")),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_each_format_gives_the_same_structures(tmp_path, name, content):
    assert list_positions(load_structures(tmp_path, name, content)) == EXPECTED


def test_kmz_uses_only_absolute_altitudes(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        archive.writestr("doc.kml", KML.format(encoding="UTF-8"))
    structures = load_site(tmp_path / "a.kmz").structures
    assert list_positions(structures) == EXPECTED
    assert [(each.altitude_m, each.elevation_m) for each in structures] == [(None, None), (None, 35)]


def test_each_worksheet_is_a_line(tmp_path):
    workbook = openpyxl.Workbook()
    for line, latitude in (("East", 30.25), ("West", 31.25)):
        sheet = workbook.create_sheet(line)
        sheet.append(["Tower", "Latitude", "Longitude"])
        sheet.append([1, latitude, 114.5])
    workbook.save(tmp_path / "a.xlsx")
    assert [each.label for each in load_site(tmp_path / "a.xlsx").structures] == ["East 1", "West 1"]


@pytest.mark.parametrize(
    ("heading", "text", "expected"),
    [
        ("lon", "-70°30'", -70.5),
        ("lon", "0°30'W", -0.5),
        ("lon", "−7.05E1", -70.5),
        ("Lon (W)", "70.5", -70.5),
    ],
)
def test_western_longitude_is_negative(tmp_path, heading, text, expected):
    (structure,) = load_structures(tmp_path, "a.csv", f"name,lat,{heading}\n1,33 30 S,{text}")
    assert (structure.latitude, structure.longitude) == (-33.5, expected)


def test_elevation_gives_an_altitude_only_with_the_geoid_height(tmp_path, caplog):
    (structure,) = load_structures(tmp_path, "a.csv", "name,lat,lon,Elevation (ft)\n1,30,114,100")
    assert structure.altitude_m is None and "geoid_height_m" in caplog.text
    text = (
        "geoid_height_m: -14\nstructure_files: a.csv\nstructures: [{name: 007, latitude: 31, longitude: 114}]"
    )
    (tmp_path / "site.yaml").write_text(text)
    site = load_site(tmp_path / "site.yaml")
    assert [(each.name, each.altitude_m) for each in site.structures] == [("007", None), ("1", 30.48 - 14)]
    assert Site.model_validate(site.model_dump(mode="json")).structures == site.structures


PACKED_ROWS = "".join(f"{n},30.{10 + n // 6}{n * 7 % 60:02},114.20{n * 11 % 60:02}\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.csv", "", "no row has the headings"),
        ("a.csv", "name,x,y\n1,114,30", "no row has the headings"),
        ("a.csv", "name,lat,lon\n", "no structure"),
        ("a.csv", "name,lat,lon\n" + "x\n" * 100_001, "limit of 100000"),
        ("a.csv", "name,lat,lon\nN1,114.5,30.25", "row 2, N1: .* swapped"),
        ("a.csv", "name,lat,lon\nN1,85.5E,44.2N", "swapped"),
        ("a.csv", "name,lat,lon\nN1,3378000.1,512000.2", "not in degrees"),
        ("a.csv", "name,lat,lon\nN1,,114", "latitude is missing"),
        ("a.csv", "name,lat,lon\nN1,0,0", "missing position"),
        ("a.csv", "name,lat,lon\nN1,nan,114", "latitude is missing"),
        ("a.csv", "name,lat,lon\nN1,inf,114", "not an angle"),
        ("a.csv", "name,lat,lon\nN1,30°75',114", "invalid minutes"),
        ("a.csv", "name,lat,lon\n,30,114", "no name"),
        ("a.csv", "name,lat,lon\n12月1日,30,114", "to a date"),
        ("a.csv", "name,lat,lon\nN1,30,25,114,5", "more cells"),
        ("a.csv", "name,lat,lon\nN1,30,114\nN1,31,114", "N1 is listed twice"),
        ("a.csv", "name,lat,lon\nN1,30.25,114.5\nN2,30.25,114.5", "rounded"),
        ("a.csv", 'name,lat,lon,alt\nN1,30,114,"1,250"', "thousands or a decimal"),
        ("a.csv", "塔号,纬度(高德),经度(高德)\n1,30,114", "datum 高德"),
        ("a.csv", "坐标系: GCJ-02\n塔号,纬度,经度\n1,30,114", "datum GCJ"),
        ("a.csv", "塔号,纬度(度),纬度(分),经度(度),经度(分)\n1,30,15,114,30", "several latitude columns"),
        ("a.csv", "塔号,纬度(度分秒),经度(度分秒)\n1,30.1509,114.3000", "DD.MMSS"),
        ("a.csv", "name,lat,lon\n" + PACKED_ROWS, "DD.MMSS"),
        ("a.geojson", format_geojson("EPSG:3857"), "EPSG:3857"),
        (
            "a.geojson",
            format_geojson().replace("114.5, 30.25,", "30.25, 114.5,"),
            "feature 1, 01: .* swapped",
        ),
        ("a.geojson", '{"type": "FeatureCollection", "features": [3]}', "feature 1 is not valid"),
        ("a.geojson", "{", "not JSON"),
        ("a.kml", "<kml>", "line 1"),
        ("a.kml", '<!DOCTYPE kml [<!ENTITY a "b">]><kml/>', "entity"),
        ("a.kmz", "<kml/>", "not a zip"),
        ("a.yaml", "structures: towers.csv", "structure_files: towers.csv"),
        ("a.yaml", "structure_files: [towers.shp]", "must be a .csv"),
        ("a.yaml", "structure_files: [lost.csv]", "lost.csv: No such file"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_or_ambiguous_list_is_rejected_with_its_cause(tmp_path, name, content, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_structures(tmp_path, name, content)
