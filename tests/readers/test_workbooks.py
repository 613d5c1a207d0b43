"""A sheet's cells are what the screen shows, in each kind of workbook."""

import datetime
from pathlib import Path

import openpyxl
import pytest
import xlwt
from odf import table as ods
from odf.text import P, S

from tests.support.tables import pairs, read
from tests.support.workbooks import WRITERS, save_ods
from trainbook.errors import TrainbookError
from trainbook.readers.tables import open_table

pytestmark = pytest.mark.offline
ROWS = [(f"the order number {n} came late", ("bad", "good")[n // 10]) for n in range(20)]
SHOWN = [
    (0.25, "0%", "25%"),
    (0.1255, "0.0%", "12.6%"),
    (7, "000", "007"),
    (2.5, "0", "3"),
    (1.1, "0.00", "1.10"),
    (1.5, "0.0#", "1.5"),
    (1234567.0, "General", "1234567"),
    (0.1 + 0.2, "General", "0.3"),
    (1234.5, '"$"#,##0.00', "$1,234.50"),
    (-1234.5, "#,##0.00_);[Red](#,##0.00)", "(1,234.50)"),
    (-3, "#,##0\\ [$€-407]", "-3 €"),
    (12, '0" kg"', "12 kg"),
    (True, "General", "TRUE"),
    (datetime.datetime(2024, 3, 9), "dd/mm/yy", "2024-03-09"),
]


def values_of(name, **options):
    return [list(row.values()) for _, row in open_table(Path(name), **options).rows()]


def xlsx_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_numbers_are_read_as_their_formats_show_them():
    book, sheet = xlsx_of([value] for value, _, _ in SHOWN)
    old_sheet = (old_book := xlwt.Workbook()).add_sheet("a")
    for row, (value, number_format, _) in enumerate(SHOWN):
        sheet.cell(row + 1, 1).number_format = number_format
        old_sheet.write(row, 0, value, xlwt.easyxf(num_format_str=number_format))
    book.save("a.xlsx")
    old_book.save("a.xls")
    assert values_of("a.xlsx", header=False) == values_of("a.xls", header=False) == [[row[2]] for row in SHOWN]


def test_an_ods_cell_is_its_shown_text_with_its_repeats_and_spaces():
    def cell(*parts, **attributes):
        made, paragraph = ods.TableCell(**attributes), P()
        for part in parts:
            paragraph.addText(part) if isinstance(part, str) else paragraph.addElement(part)
        made.addElement(paragraph)
        return made

    rows = [ods.TableRow(numberrowsrepeated=2), ods.TableRow(), ods.TableRow(numberrowsrepeated=1_000_000)]
    rows[0].addElement(cell("25%", valuetype="percentage", value=0.25, numbercolumnsrepeated=2))
    rows[1].addElement(cell("a ", S(c=2), "b"))
    rows[1].addElement(cell("#DIV/0!", formula="of:=1/0"))
    rows[2].addElement(ods.TableCell(numbercolumnsrepeated=16_384))
    save_ods("a.ods", {"a": rows})
    found = values_of("a.ods", header=False)
    assert found == [["25%", "25%"], ["25%", "25%"], ["a   b", "#DIV/0!"]]
    assert found[2][1].reason == "an error cell"


@pytest.mark.parametrize(("cell", "count"), [("#REF!", "an_error_cell"), ("=A1", "an_unsaved_formula")])
def test_a_cell_without_a_value_is_counted_under_its_cause(cell, count):
    xlsx_of([("text", "label"), *ROWS, ("one more", cell)])[0].save("a.xlsx")
    data = read("a.xlsx")
    assert (pairs(data), data.report[count]) == (sorted(ROWS), 1)


def test_a_column_of_unsaved_formulas_stops_with_the_cause():
    xlsx_of([("text", "label"), *((text, "=A1") for text, _ in ROWS)])[0].save("a.xlsx")
    with pytest.raises(TrainbookError, match=r"(?s)save it again.*an unsaved formula: 20"):
        read("a.xlsx")


def test_a_merged_cell_stands_in_each_row_that_it_covers():
    book, sheet = xlsx_of([("text", "label"), *ROWS])
    old_sheet = (old_book := xlwt.Workbook()).add_sheet("a")
    for row, (text, label) in enumerate([("text", "label"), *ROWS]):
        old_sheet.write(row, 0, text)
        if row in (0, 1, 11):
            old_sheet.write_merge(row, row + 9 * bool(row), 1, 1, label)
    sheet.merge_cells("B2:B11")
    sheet.merge_cells("B12:B21")
    book.save("a.xlsx")
    old_book.save("a.xls")
    assert pairs(read("a.xlsx")) == pairs(read("a.xls")) == sorted(ROWS)


@pytest.mark.parametrize("ending", WRITERS)
def test_a_sheet_of_notes_is_passed_over_and_a_second_table_is_asked_about(ending):
    sheets = {"About": [["Made in May"], ["by the shop"]], "Orders": [("Beschwerde", "Note"), *ROWS]}
    WRITERS[ending](name := f"a.{ending}", sheets)
    assert pairs(read(name)) == sorted(ROWS)
    WRITERS[ending](name, sheets | {"Totals": [("Rating", "Count"), ("bad", "10"), ("good", "10")]})
    with pytest.raises(TrainbookError, match=r"(?s)'Orders', 'Totals'\. Set data_config.*Beschwerde"):
        read(name)
    assert pairs(read(name, config="Orders")) == sorted(ROWS)


def test_a_small_workbook_that_repeats_a_long_text_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("trainbook.readers.tables.workbooks.LARGEST_WORKBOOK", 1_000_000)
    WRITERS["xls"]("a.xls", {"a": [("text", "label"), *[("long " * 2000, "bad")] * 200]})
    with pytest.raises(TrainbookError, match="unpacks to over"):
        read("a.xls")
