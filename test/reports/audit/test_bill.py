import openpyxl
import pytest

from grid_perception.core.errors import UserError
from grid_perception.reports.audit.bill import match_material, read_bill

EXPECTED_ITEMS = [("insulator", 1200), ("cross_arm", 4), (None, 0)]
CHINESE_CSV = """某线路材料表

序号,材料名称,单位,数 量
1,悬式绝缘子,串,1200
2,横担,根,4
3,导线,m,80.5
,合计,,1204
"""


@pytest.mark.parametrize(
    "content",
    [
        b"material,quantity\ninsulator,1200\ncross_arm,4\nbolt,3\n",
        b"Line 7;;\r\n;;\r\nItem;DESCRIPTION;Qty.\r\n"
        b'1;"Insulators, glass";1.200\r\n\r\n2;Cross-Arm;4,0\r\n3;B\xfcgel;3',
        "Name\tCount\nINSULATOR XP-70\t1,200 pcs\ncrossarms\t4\nbolt\tas needed\nTotal\t1204".encode(
            "utf-16"
        ),
        CHINESE_CSV.encode("utf-8-sig"),
        CHINESE_CSV.encode("gbk"),
    ],
)
def test_read_bill_parses_csv_dialects_and_encodings(tmp_path, content):
    (tmp_path / "bill.csv").write_bytes(content)
    assert [(item.material, item.quantity) for item in read_bill(tmp_path / "bill.csv")] == EXPECTED_ITEMS


def test_read_bill_skips_workbook_cover_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Line 7"])
    sheet = workbook.create_sheet()
    for row in [[], ["Material", "Quantity"], ["绝缘子", 1200.0], [], ["Cross arm", "4"], ["bolt", 3]]:
        sheet.append(row)
    workbook.save(tmp_path / "bill.XLSX")
    assert [(item.material, item.quantity) for item in read_bill(tmp_path / "bill.XLSX")] == EXPECTED_ITEMS


@pytest.mark.parametrize(
    ("name", "material"),
    [
        ("", None),
        ("Stockbridge dampers (FD-3)", "damper"),
        ("防振锤FD-3", "damper"),
        ("悬垂线夹", "suspension_clamp"),
        ("连接金具", "fitting"),
        ("瓷横担绝缘子", "insulator"),
        ("横担抱箍", None),
        ("insulator pin", None),
        ("tension clamp", None),
    ],
)
def test_match_material_uses_name_suffix(name, material):
    assert match_material(name) == material


def test_insulator_quantity_in_discs_is_not_checked(tmp_path):
    (tmp_path / "bill.csv").write_text("名称,单位,数量\n绝缘子,片,84\n", encoding="utf-8")
    (item,) = read_bill(tmp_path / "bill.csv")
    assert (item.material, item.quantity_text) == (None, "84 片")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "no row has both"),
        ("a.csv", "material,quantity\n", "no item"),
        ("a.csv", "material,quantity\ndamper,2.5", "row 2, damper: the quantity '2.5'"),
        ("a.csv", "material,quantity\ndamper,", "not a whole number"),
        ("a.csv", "material,quantity\ndamper,12.000", "thousands or decimals"),
        ("a.csv", "material,quantity\ndamper,1,200", "row 2 has more cells"),
        ("a.xlsx", "material,quantity", "not a zip"),
        ("a.xls", "", "save it as"),
    ],
)
def test_read_bill_rejects_invalid_or_ambiguous_input(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_bill(tmp_path / name)
