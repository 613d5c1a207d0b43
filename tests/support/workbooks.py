"""Sheets of texts, saved by a library for each kind of workbook."""

import openpyxl
import xlwt
from odf import table, teletype
from odf.opendocument import OpenDocumentSpreadsheet
from odf.text import P


def write_xlsx(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for number, row in enumerate(rows, start=1):
            sheet.append(row)
            for cell in sheet[number]:
                cell.data_type = "s" if cell.data_type in "fe" else cell.data_type
    book.save(path)


def write_xls(path, sheets):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for number, row in enumerate(rows):
            for at, value in enumerate(row):
                sheet.write(number, at, value)
    book.save(str(path))


def write_ods(path, sheets):
    def row_of(values):
        row = table.TableRow()
        for value in values:
            row.addElement(cell := table.TableCell(valuetype="string"))
            cell.addElement(paragraph := P())
            teletype.addTextToElement(paragraph, str(value))
        return row

    save_ods(path, {name: map(row_of, rows) for name, rows in sheets.items()})


def save_ods(path, sheets):
    book = OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := table.Table(name=name))
        for row in rows:
            sheet.addElement(row)
    book.save(str(path))


WRITERS = {"xlsx": write_xlsx, "xls": write_xls, "ods": write_ods}
