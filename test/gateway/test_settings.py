"""Tests of the configuration file and the point list."""

import re
from pathlib import Path

import pytest

from grid_perception.core.errors import UserError
from grid_perception.gateway import settings as settings_module
from grid_perception.gateway.mqtt.connection import load_credentials
from grid_perception.gateway.point_list import Point, read_point_list
from grid_perception.gateway.settings import load_gateway_settings

RTU = "rtu: {host: localhost, common_address: 1, "
MQTT = "mqtt: {host: localhost, topic: a, "


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "gateway.yaml").write_text(text)
        return load_gateway_settings(tmp_path / "gateway.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "none of the sections"),
        ("mqtt: {host: localhost}", "topic is missing"),
        ("mqtt: {host: localhost, topic: a/#}", "without +, #"),
        ("mqtt: {host: 'localhost:1883', topic: a}", "without a scheme"),
        (MQTT + "password_file: p}", "needs a username"),
        (MQTT + "tls: false, ca_file: c}", "tls is false"),
        ("server: {common_address: 1, address: 0.0.0.0}", "allowed_peers must list"),
        ("server: {common_address: 1, points: [{ioa: 101, asset: Q}]}", "among the status points"),
        (
            "server: {common_address: 1, points: [{ioa: 201, asset: Q, invert: yes}]}",
            "cannot have a position",
        ),
        (RTU + "}", "points or point_list is missing"),
        (RTU + "t2_s: 15}", "less than t1_s"),
        (RTU + "k: 4}", "must not exceed k"),
        (RTU + "point_list: none.csv}", "No such file"),
        (RTU + "points: [{ioa: 1, asset: A}, {ioa: 1, asset: B}]}", "IOA 1 is listed twice"),
        (RTU + "points: [{ioa: 1, asset: A}, {ioa: 2, asset: A, position: Closed}]}", "A has several points"),
    ],
)
def test_invalid_settings_name_cause(load_text, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "mqtt: {host: 'mqtt://robot:secret@localhost', topic: a}",
        MQTT + "username: u, password: secret}",
        MQTT + "username: u, password_file: secret}",
    ],
)
def test_misplaced_password_is_not_echoed(load_text, text):
    with pytest.raises(UserError) as error:
        load_credentials(load_text(text).mqtt)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(("host", "port"), [("localhost", 1883), ("::1", 1883), ("broker.invalid", 8883)])
def test_tls_is_default_except_on_loopback(load_text, host, port):
    mqtt = load_text(f"mqtt: {{host: '{host}', topic: a}}").mqtt
    assert (mqtt.uses_tls, mqtt.broker_port) == (port == 8883, port)


def test_point_list_is_relative_to_file_and_server_defaults_to_loopback(load_text, tmp_path):
    (tmp_path / "points.csv").write_text("IOA,Asset\n1001,007\n")
    server = load_text("server: {common_address: 1, point_list: points.csv}").server
    assert server.points == [Point(ioa=1001, asset="007")]
    assert server.address.is_loopback


def test_docs_describe_every_key():
    page = (Path(__file__).parents[2] / "docs" / "gateway.md").read_text("utf-8")
    models = [getattr(settings_module, f"{name}Settings") for name in ("Gateway", "Mqtt", "Rtu", "Server")]
    keys = {key for model in [*models, Point] for key in model.model_fields}
    assert {key for key in keys if f"`{key}`" not in page} == set()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("IOA,Asset\n16385,Q1\n", "utf-8"),
        (
            "Bay 1;;\n\nInformation Object Address;Text;Equipment\n16 385;a, b;Q1\n;;\n17;Spare;\n",
            "utf-8-sig",
        ),
        ("IOA (hex),Asset\n4001,Q1\n", "utf-8"),
        (
            'Asset,Address,Type\nQ1,"16,385",M_DP_TB_1\nQ1,20,M_ME_NC_1\nQ1,21,46\nQ1,22,Double command\n',
            "utf-16",
        ),
        ("序号,设备名称,类型,信息体地址\n1,Q1,双点遥信,4001H\n2,Q1,遥测,4002H\n", "gb18030"),
        ("IOA\tAsset\tTI\n16385.0\tQ1\t31.0\n", "utf-8"),
    ],
)
def test_point_list_forms_give_same_point(tmp_path, text, encoding):
    (tmp_path / "points.csv").write_bytes(text.encode(encoding))
    assert read_point_list(tmp_path / "points.csv") == [Point(ioa=16385, asset="Q1")]


def test_point_list_reads_optional_columns(tmp_path):
    (tmp_path / "points.csv").write_text("CA,IOA,Asset,Position,Inverted\n2,0x10,S1,remote,Yes\n,17,S1,,\n")
    assert read_point_list(tmp_path / "points.csv") == [
        Point(ioa=16, asset="S1", common_address=2, position="remote", invert=True),
        Point(ioa=17, asset="S1"),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("", "no single or double point"),
        ("1.001,Q1,,", "row 2: the address '1.001'"),
        ("0.16.1,Q1,,", "row 2: the address"),
        ("#N/A,Q1,,", "row 2: the address '#N/A'"),
        (",Q1,,", "row 2: the address ''"),
        ("16777216,Q1,,", "row 2: ioa cannot be 16777216"),
        ("1,Q1,switchgear,", "row 2: the type 'switchgear'"),
        ("1,Q1,,maybe", "row 2: invert cannot be 'maybe'"),
        ("1,001,Q1,DP,no", "row 2: more cells"),
    ],
)
def test_ambiguous_point_is_refused_with_row(tmp_path, row, message):
    (tmp_path / "points.csv").write_text(f"IOA,Asset,Type,Invert\n{row}\n")
    with pytest.raises(UserError, match=re.escape(message)):
        read_point_list(tmp_path / "points.csv")
