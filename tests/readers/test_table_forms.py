"""The same rows, in each form and dialect that people save them in."""

import gzip
import io
import json
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pytest

from tests.support.tables import pairs, read, table_of
from trainbook.errors import TrainbookError
from trainbook.readers.tables import open_table

pytestmark = pytest.mark.offline
AWKWARD = ["NA", "null", '"No", she said; twice', "two\nlines", "café at 5 €", "=1+1 is a | b"]
ROWS = [(text, ("bad", "good")[n % 2]) for n, text in enumerate(AWKWARD + [f"plain text {n}" for n in range(14)])]
TABLE = pd.DataFrame(ROWS, columns=["text", "label"])
CSV, TSV = TABLE.to_csv(index=False), TABLE.to_csv(index=False, sep="\t")
JSONL = TABLE.to_json(orient="records", lines=True, force_ascii=False)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
            for cell in sheet[sheet.max_row]:
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(content := io.BytesIO())
    return content.getvalue()


def written(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


FORMS = {
    "UPPER.CSV": CSV,
    "tabs.tsv": TSV,
    "tabs.txt": TSV,
    "no-ending": TSV,
    "tabs.data": TSV,
    "lines.dump": JSONL,
    "single-quotes.csv": TABLE.to_csv(index=False, quotechar="'"),
    "all-single-quotes.csv": TABLE.to_csv(index=False, quotechar="'", quoting=1, sep=";"),
    "pandas-numbers.csv": TABLE.to_csv(index=False, header=["0", "1"]),
    "nested.jsonl": "".join(json.dumps({"data": {"text": text}, "label": label}) + "\n" for text, label in ROWS),
    "doccano.jsonl": "".join(json.dumps({"text": a, "label": [b], "Comments": []}) + "\n" for a, b in ROWS),
    "pipes.txt": TABLE.to_csv(index=False, sep="|"),
    "semicolons.csv": TABLE.to_csv(index=False, sep=";"),
    "declared.csv": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "unicode-text.txt": TSV.replace("\n", "\r\n").encode("utf-16"),
    "no-bom.csv": CSV.encode("utf-16-be"),
    "western.csv": CSV.encode("cp1252"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "title.csv": "Reviews, as of May\nExported by the shop\n\n" + CSV,
    "padded-title.csv": "Reviews,\nCategory:,Cafés\n,\n" + CSV,
    "title-as-wide.csv": "Reviews, May\n\n" + CSV.replace("text,label", "Avis,Note"),
    "gap-under-header.csv": CSV.replace("text,label", "Avis,Note\n"),
    "no-header.csv": TABLE.to_csv(index=False, header=False),
    "no-header-label-first.tsv": TABLE[["label", "text"]].to_csv(index=False, header=False, sep="\t"),
    "empty-rows.csv": CSV.replace("good\n", "good\n\n,\n  \n"),
    "empty-columns.csv": TABLE.assign(a="", b="")[["a", "text", "b", "label"]].to_csv(
        index=False, header=["", "text", "", "label"], lineterminator=",\n"
    ),
    "index.csv": TABLE.to_csv(),
    "shouting.csv": CSV.replace("text,label", " TEXT , Label\u00a0"),
    "joined.csv": TABLE[:9].to_csv(index=False) + "\ufeff" + TABLE[9:].to_csv(index=False),
    "lines.jsonl": JSONL,
    "lines.json": JSONL.encode("utf-16"),
    "list.jsonl": TABLE.to_json(orient="records", indent=2),
    "wrapped.json": json.dumps({"version": 1, "reviews": TABLE.to_dict("records")}),
    "lists.json": json.dumps(TABLE.to_dict("list")),
    **{f"{form}.json": TABLE.to_json(orient=form) for form in ("records", "columns", "index", "split", "table")},
    **{
        f"{name}.gz": gzip.compress(text.encode())
        for name, text in {"a.csv": CSV, "a.tsv": TSV, "a.jsonl": JSONL}.items()
    },
    "a.txt.gz": gzip.compress(TSV.encode("utf-16")),
    "a.json.gz": gzip.compress(TABLE.to_json().encode()),
    "a.parquet": TABLE.to_parquet(),
    "plain.xlsx": workbook(data=[("text", "label"), *ROWS]),
    "no-header.xlsx": workbook(data=ROWS),
    "dressed.xlsx": workbook(
        notes=[("Made in May",), ("by the shop",), ("for us",)],
        data=[("Reviews",), (), (None, "Text", "Label"), *((None, *row) for row in ROWS)],
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_rows_and_splits_of_the_clean_file(name):
    data, clean = read(written(name, FORMS[name])), read(written("clean.csv", CSV))
    assert pairs(data) == sorted(ROWS)
    assert (data.rows, data.fingerprint) == (clean.rows, clean.fingerprint)


@pytest.mark.parametrize("separator", "\t;")
def test_stray_quotes_in_a_file_that_quotes_nothing_swallow_no_row(separator):
    texts = [
        '"Best pizza in town',
        "they said so",
        'a 12" one for me"',
        '"Fine"',
        *(f"more text {n}" for n in range(8)),
    ]
    rows = [(text, "ab"[n % 2]) for n, text in enumerate(texts)]
    for some in (rows, [*rows[:2], ('so they said"', "a"), *rows[4:]]):  # the second is also well-formed CSV
        assert pairs(
            read(written("raw.tsv", "\n".join(map(separator.join, [("text", "label"), *some]))))
        ) == sorted(some)


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("Reviews, May\n\nfine;1,0\npoor;2\ngood;1,0\n", ["fine", "1,0"]),
        ('a|1\n"b|c"|1\n"d|e"|2\n', ["a", "1"]),
        ("text,label\none; two,1\nthree; four,2\n", ["one; two", "1"]),
    ],
)
def test_a_rival_separator_in_most_rows_does_not_win(content, first):
    assert list(open_table(Path(written("a.csv", content))).opening[0].values()) == first


def test_two_separators_that_fit_alike_are_asked_about():
    path = Path(written("both.csv", "a|b,0\nc|d,1\ne|f,0\ng|h,1\n"))
    with pytest.raises(TrainbookError, match=r"(?s)between '\|' or ','\. Set separator\..*c\|d,1"):
        open_table(path)
    assert list(open_table(path, separator=",").opening[0].values()) == ["a|b", "0"]


@pytest.mark.parametrize(("given", "character"), [("@", "@"), ("tab", "\t"), ("\\t", "\t"), ("space", " ")])
def test_any_separator_can_be_named(given, character):
    assert pairs(read(written("a.txt", TABLE.to_csv(index=False, sep=character)), separator=given)) == sorted(ROWS)


@pytest.mark.parametrize(
    ("separator", "line"),
    [("first space", "{1} {0}"), ("first ,", "{1},{0}"), ("last @", "{0}@{1}"), ("_!_", "{0}_!_{1}")],
)
def test_lines_that_quote_nothing_can_be_cut_once_or_at_a_longer_mark(separator, line):
    rows = [(f'"Mail me@home, at {n}" she said', "ab"[n % 2]) for n in range(12)]
    assert pairs(
        read(written("a.txt", "\n".join(line.format(*row) for row in rows)), separator=separator)
    ) == sorted(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"separator": '"'}, "separator cannot be"),
        ({"encoding": "klingon"}, "Unknown encoding 'klingon'"),
        ({"encoding": "hex"}, "Unknown encoding 'hex'"),
        ({"encoding": "ascii"}, "line 7, is not ASCII text"),
        ({"header": 0}, "header cannot be 0"),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(TrainbookError, match=message):
        read(written("a.csv", CSV), **options)


SENTENCES = {
    "cp1250": (
        "Przesyłka dotarła późno, a pudełko było zgniecione i mokre",
        "Świetna jakość, będę zamawiać częściej",
    ),
    "cp1251": ("Посылка пришла поздно, коробка была мятая и мокрая", "Отличное качество, буду заказывать ещё"),
    "cp1253": ("Το δέμα έφτασε αργά και το κουτί ήταν βρεγμένο", "Εξαιρετική ποιότητα, θα παραγγείλω ξανά"),
    "cp1254": ("Kargo çok geç ulaştı, kutu ıslak ve yırtıktı", "Ürünün kalitesi müthiş, yine sipariş vereceğim"),
    "gbk": ("包裹到得很晚而且盒子已经湿透了", "质量非常好我以后还会再来买"),
    "big5": ("包裹到得很晚而且盒子已經濕透了", "質量非常好我以後還會再來買"),
    "shift_jis": ("荷物が届くのが遅くて箱も濡れていました", "品質がとても良いのでまた注文します"),
    "euc_kr": ("택배가 늦게 도착했고 상자가 젖어 있었습니다", "품질이 아주 좋아서 다시 주문하겠습니다"),
}


@pytest.mark.parametrize("encoding", SENTENCES)
def test_an_older_encoding_is_detected_and_can_be_named(encoding):
    rows = [(f"{SENTENCES[encoding][n % 2]} {n}", "ab"[n % 2]) for n in range(20)]
    written("a.csv", pd.DataFrame(rows, columns=["text", "label"]).to_csv(index=False).encode(encoding))
    assert pairs(read("a.csv")) == pairs(read("a.csv", encoding=encoding)) == sorted(rows)


def test_short_files_in_an_older_encoding_are_judged_together():
    words = ["naïve", "café", "£5", "señor", "it’s", "crème brûlée", "über", "entrée"]
    rows = [(f"That {word} thing, number {n}.", "ab"[n % 2]) for n, word in enumerate(words * 3)]
    for n, (text, label) in enumerate(rows):
        written(f"data/{label}/{n}.txt", text.encode("cp1252"))
    assert pairs(read("data")) == sorted(rows)


def test_the_encoding_that_is_given_overrules_the_one_detected_and_the_cache():
    written("a.csv", table_of(20, ["да", "нет"]).to_csv(index=False).encode("cp1251"))
    assert read("a.csv", encoding="latin-1").label_names != ["да", "нет"]
    assert read("a.csv", encoding="cp1251").label_names == ["да", "нет"]


def test_a_workbook_with_two_tables_asks_for_the_sheet(capsys):
    written("two.xlsx", workbook(May=[("text", "label"), *ROWS[:12]], June=[("text", "label"), *ROWS[8:]]))
    with pytest.raises(TrainbookError, match=r"'May', 'June'\. Set data_config"):
        read("two.xlsx")
    with pytest.raises(TrainbookError, match="Did you mean 'June'"):
        read("two.xlsx", config="Jun")
    assert pairs(read("two.xlsx", config="June")) == sorted(ROWS[8:])
    assert "sheet 'June'" in capsys.readouterr().out


def test_a_folder_of_splits_may_mix_forms_and_shards_and_hold_other_files(capsys):
    table = table_of(40)
    written("data/train-00000-of-00002.parquet", table[:15].to_parquet())
    written("data/train-00001-of-00002.parquet", table[15:30].to_parquet())
    written("data/Dev.csv", table[30:35].rename(columns=str.title).to_csv(index=False))
    written("data/my_test.jsonl", table[35:].drop(columns="label").to_json(orient="records", lines=True))
    for other in ("sample_submission.csv", "README.md", "~$train.xlsx"):
        written(f"data/{other}", "id")
    data = read("data")
    assert data.rows == {"train": 27, "validation": 3, "test": 5, "unused": 0, "skipped": 5}
    assert pairs(data, "test")[0] == ("text 30", "bad")
    assert "sample_submission.csv" in capsys.readouterr().out


@pytest.mark.parametrize("levels", [[""], ["train", "test"]])
def test_class_folders_of_text_files(levels, capsys):
    for n, (text, label) in enumerate(ROWS):
        written(
            Path("data", levels[n // 14 % len(levels)], label, f"{n}.TXT"),
            text.encode(("utf-8", "cp1252", "utf-16")[n % 3]),
        )
    for other in ("README.txt", "unsup/1.txt", "good/.hidden.txt", "good/photo.png"):
        written(Path("data", levels[0], other), "Not a review.")
    data = read("data")
    assert pairs(data) == sorted(ROWS)
    assert "in no class: 2" in capsys.readouterr().out
    assert len(levels) == 1 or pairs(data, "test") == sorted(ROWS[14:])


def test_a_data_set_saved_to_disk_keeps_its_splits_and_class_names():
    rows = datasets.Dataset.from_pandas(TABLE).cast_column("label", datasets.ClassLabel(names=["good", "bad"]))
    rows.save_to_disk("one")
    datasets.DatasetDict(train=rows.take(14), test=rows.skip(14)).save_to_disk("two")
    assert pairs(read("one")) == pairs(read("two")) == sorted(ROWS)
    assert pairs(read("two"), "test") == sorted(ROWS[14:])
    assert read("one").label_names == ["good", "bad"]


def test_a_hub_id_with_several_configs_asks_for_one(monkeypatch):
    configs = [{"config_name": name, "data_files": f"{name}/train.csv"} for name in ("first", "second")]
    written("mirror/us/both/README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    written("mirror/us/both/first/train.csv", table_of(20).to_csv(index=False))
    written("mirror/us/both/second/train.csv", table_of(20, "xy").to_csv(index=False))
    monkeypatch.setenv("TRAINBOOK_MIRROR", str(Path("mirror").absolute()))
    assert read("us/both", config="second").label_names == ["x", "y"]
    for config in (None, "third"):
        with pytest.raises(TrainbookError, match="Set data_config to one of: 'first', 'second'"):
            read("us/both", config=config)


def test_a_second_reading_comes_from_the_cache_with_the_same_report_and_an_edit_is_noticed(monkeypatch, capsys):
    first, said = read(written("a.csv", CSV)), capsys.readouterr().out
    with monkeypatch.context() as patch:
        patch.delattr("csv.reader")
        assert (read("a.csv").fingerprint, capsys.readouterr().out) == (first.fingerprint, said)
    assert read(written("a.csv", CSV.replace("plain", "PLAIN"))).fingerprint != first.fingerprint
