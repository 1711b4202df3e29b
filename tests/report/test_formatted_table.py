"""Rendering a formatted table as Markdown, LaTeX and CSV, and fitting it to the page."""

import subprocess
import unicodedata

import pytest

from social_balance.report.tables.formatted_table import FormattedTable, fit_to_page

NAMES = [
    "Søren",
    "Łukasz",
    "Dvořák",
    "Erdős",
    "Wałęsa",
    "Þórður",
    "Ștefan",
    "İpekçi",
    "Nguyễn",
    "Phương",
    "Thảo",
    "Αθηνά",
]


def test_markup_in_cells_is_escaped():
    table = FormattedTable("Title", [("A",)], [["a|b\n<i> & 5% \\input{x}"]])
    assert r"| a\|b \<i\> \& 5% \\input{x} |" in table.render_markdown()
    assert r"a\textbar{}b \textless{}i\textgreater{} \& 5\% \textbackslash{}input\{x\} \\" in table.render_latex()


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_latex_typesets_non_ascii_names(form):
    latex = FormattedTable("Title", [("A",)], [[unicodedata.normalize(form, name)] for name in NAMES]).render_latex()
    assert "U+" not in latex and "unicodeor" not in latex
    assert all(code in latex for code in ("Søren", r"Dvo\v{r}\'{a}k", r"Erd\H{o}s", r"\c{c}", r"A$\theta$"))


@pytest.mark.slow
def test_pdflatex_compiles_every_character(tmp_path):
    code_points = [*range(0x20, 0x530), *range(0x1E00, 0x2C00), *range(0xFB00, 0xFB07), ord("中"), ord("🙂")]
    table = FormattedTable(
        " ".join([*NAMES, "Юлия Əli Ħal", "中"]), [("A",)], [[chr(code_point)] for code_point in code_points]
    )
    latex = table.render_latex().replace(r"\end{table}", r"\end{table}\clearpage")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\listoftables"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{latex}\\end{{document}}\n")
    command = ["pdflatex", "-halt-on-error", "all.tex"]
    for _ in range(2):  # The second run typesets the captions in the list of tables.
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
        assert result.returncode == 0, result.stdout.decode(errors="replace")[-1000:]
    text = subprocess.check_output(["pdftotext", tmp_path / "all.pdf", "-"]).decode()
    assert "Søren" in text and "(U+4E2D)" in text
    assert not any(f"(U+{code_point:04X})" in text for code_point in range(0x410, 0x450))  # the Russian alphabet


def test_csv_guards_text_that_looks_like_a_formula():
    rows = [["@x", "+3.2 (1, 2)", "-1+1"], ["-7", "a\nb", "+2"]]
    csv = FormattedTable("Title", [("Both", "=A1"), ("B",), ("=C",)], rows).render_csv()
    assert csv == "\ufeffBoth =A1,B,'=C\n'@x,\"'+3.2 (1, 2)\",'-1+1\n'-7,\"a\nb\",2\n"


def test_csv_holds_signed_values_as_numbers():
    rows = [["a", "+100.0", "-3.25", "+3.2 (−1.0 to +7.4)"], ["b", "−12.5", "-1e-05", "−50.0"], ["c", "—", "0.00", "—"]]
    csv = FormattedTable("Title", [("Model",), ("Effect",), ("Gap",), ("Difference",)], rows).render_csv()
    assert csv.splitlines() == [
        '\ufeffModel,Effect,Gap,Difference,"Difference, low","Difference, high"',
        "a,100.0,-3.25,3.2,-1.0,7.4",
        "b,-12.5,-1e-05,-50.0,,",
        "c,,0.00,,,",
    ]


def test_csv_splits_an_interval_without_signs():
    csv = FormattedTable("Title", [("Model",), ("Difference",)], [["a", "0.0 (0.0 to 0.0)"]]).render_csv()
    assert csv.splitlines()[1] == "a,0.0,0.0,0.0"


def test_split_columns_keeps_every_column_under_its_header():
    columns = [("Model",), *((f"keyword{word}", f"setting{index}") for word in range(5) for index in range(4))]
    rows = [[f"model{index}", *map(str, range(20))] for index in range(20)]
    _, pages = fit_to_page(FormattedTable("Wide", columns, rows))
    assert len(pages) > 1 and all(page.rows[0][0] == "model0" and len(page.columns) % 4 == 1 for page in pages)
    assert [column for page in pages for column in page.columns[1:]] == columns[1:]
    assert [cell for page in pages for cell in page.rows[0][1:]] == list(map(str, range(20)))


def test_table_is_not_repeated_for_one_more_column():
    columns = [("Model",), *((f"measure{index}",) for index in range(10, 20))]
    _, pages = fit_to_page(FormattedTable("Wide", columns, [[f"model{row}", *"0123456789"] for row in range(20)]))
    assert [len(page.columns) for page in pages] == [6, 6]


def test_wide_table_loses_its_constant_columns():
    columns = [("Model",), ("Interaction",), ("Size",), *((f"measure{index}",) for index in range(9))]
    rows = [["m", "opinion", size, *"123456789"] for size in "34"]
    constants, (table,) = fit_to_page(FormattedTable("Wide", columns, rows, text_columns=3))
    assert constants == ["interaction “opinion”"] and table.rows[1] == ["m", "4", *"123456789"]


def test_wide_table_with_few_rows_is_transposed():
    columns = [("Model",), ("Size",), *(("Effect", f"measure{index}") for index in range(20))]
    rows = [["m", str(size), *map(str, range(size, size + 20))] for size in (3, 4)]
    constants, (table,) = fit_to_page(FormattedTable("Wide", columns, rows, text_columns=2))
    assert constants == ["model “m”"] and table.labels == ["", "3 agents", "4 agents"]
    assert len(table.rows) == 20 and table.rows[5] == ["Effect: measure5", "8", "9"]
