"""The report in a browser, and the tables in LaTeX, with markup wherever text can come from."""

import csv
import re
import shutil
import subprocess
from collections import Counter
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest
from PIL import Image

from conftest import Project
from mocks.entries import build_constant_entry, build_failing_entry
from support.pages import build_report
from support.studies import MOCK_ENTRY, build_study

pytestmark = pytest.mark.slow

CHROMIUM_ARGUMENTS = ["--disable-background-networking"]
A4_WIDTH = 703  # pixels between the margins
MARKUP = "</script><img src=x onerror=alert(1)> \\input{x} $5 & 50% | _a_ ^~# 中"


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report"))
    (project.directory / "net.csv").write_text(f"A,{MARKUP},1\n{MARKUP},=C,-1\nA,=C,-1\n")
    project.grid |= {"size": [3, "a_net"], "mechanism": ["homophily", "influence"]}
    project.config["networks"] = {"a_net": {"path": "net.csv", "directed": False}}
    project.config["keywords"] = [MARKUP, "[never]"]
    project.config["models"] = {
        "my_model": MOCK_ENTRY | {"revision": "<b>x</b>", "options": {"say": f"Negative. {MARKUP}"}}
    }
    project.run()
    return project


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="module")
def wide_report(tmp_path_factory):
    """A report with the paper's six settings, long names, and every column that a stopped run adds."""
    models = {
        "Meta-Llama-3.1-70B-Instruct-quantized-w8": build_failing_entry("length", thinking="Cognitive dissonance."),
        "Mistral_Small_3_2_24B_Instruct_2506_fp16": build_failing_entry("content_filter", no_verdict="keep"),
        "W" * 40: MOCK_ENTRY | {"options": {"refusals": 0.02}},
    }
    grid = {"interaction": ["relationship", "appraisal", "opinion"], "mechanism": ["homophily", "influence"]}
    study = build_study(tmp_path_factory.mktemp("wide"), models, grid | {"size": [3, 4], "seed": [0, 1]}, iterations=2)
    return build_report(study, image_size=(1500, 600))


def open_report(browser, report, width):
    page = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(report.as_uri())
    page.locator("#explorer[aria-busy=false]").wait_for()
    assert not errors
    return page


def download_file(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path()


def download_table(page, name):
    with download_file(page, page.locator(f"#table-{name} .save")).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(("medium", "width"), [("screen", 1280), ("screen", 870), ("screen", 390), ("print", A4_WIDTH)])
def test_no_cell_or_figure_overflows(browser, wide_report, medium, width):
    page = open_report(browser, wide_report, width)
    page.emulate_media(media=medium)
    page.evaluate("for (const fold of document.querySelectorAll('.table details')) fold.open = true")
    overflowing = page.evaluate(
        """() => [...document.querySelectorAll('.table td, .endings svg, .drawing .scrolls')].filter(part => {
            const box = part.getBoundingClientRect(), frame = part.closest('figure').getBoundingClientRect();
            return !box.width || box.right > frame.right + 1;
        }).map(part => part.closest('figure').id)"""
    )
    assert not set(overflowing) and page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#table-rates table").count() > 1
    image = page.locator(".drawing img").first
    assert image.bounding_box()["width"] <= width
    if width == 390:
        page.locator(".zoom").first.click()
    # At 7 points, the letters of a figure of 7.5 inches are 9 pixels high when it is 700 pixels wide.
    assert image.bounding_box()["width"] >= 700


@pytest.mark.parametrize("width", [1280, 390])
def test_first_screen_shows_answer_and_limits(browser, finished_project, width):
    page = open_report(browser, finished_project.results / "report.html", width)
    model_bar, chance_bar = page.locator(".bar").all()[:2]
    assert (
        model_bar.inner_text().startswith("In triads: 0% of runs in Heider's balance")
        and "all enemies" in model_bar.text_content()
    )
    assert chance_bar.inner_text().startswith("Chance (")
    answer, trust = page.locator("#overview h2").all()
    assert answer.inner_text() == "The answer" and trust.bounding_box()["y"] < 800
    assert "0% of runs ended in Heider's balance (chance: " in page.inner_text("#overview")
    assert page.locator("#findings .drawing").is_visible()


def test_report_without_verdicts_shows_advice_and_no_chart(browser, tmp_path):
    page = open_report(
        browser, build_report(build_study(tmp_path, {"m": build_constant_entry("No.")}, iterations=1)), 1280
    )
    assert page.locator("aside").bounding_box()["y"] < 800 and not page.locator("img").count()
    page.click("aside a")
    assert page.inner_text("#answer") == "No."


def test_printed_pdf_contains_all_values_and_networks(browser, wide_report, tmp_path):
    page = open_report(browser, wide_report, 1280)
    page.pdf(path=tmp_path / "a4.pdf", format="A4")
    words = subprocess.check_output(["pdftotext", "-raw", tmp_path / "a4.pdf", "-"], text=True).split()
    printed = Counter(word.strip("(+)").replace("−", "-") for word in words)  # as numbers appear in a CSV file
    # The links are read and not clicked, because Chromium drops downloads that come in quick succession.
    files = [urlopen(link.get_attribute("href")).read() for link in page.locator(".table:has(table) .save").all()]
    rows = [row for file in files for row in list(csv.reader(file.decode("utf-8-sig").splitlines()))[1:]]
    numbers = Counter(cell for row in rows for cell in row if re.fullmatch(r"-?\d+\.\d+", cell))
    assert page.locator(".table details:not([open])").count() and numbers.total() > 800
    assert not numbers - printed
    assert printed["state:"] == page.locator(".drawing:has-text('first and last state')").count() > 0


def test_download_tables_figures_and_methods(browser, finished_project):
    page = open_report(browser, finished_project.results / "report.html", 1280)
    assert download_table(page, "table1") == [
        ["Model", "Opinion H", "Opinion I", "Type of balance"],
        ["my_model", "100.00", "100.00", "Clustering"],
    ]
    assert download_table(page, "table3")[0][1] == f"“{MARKUP}” Opinion H"
    figure = Image.open(download_file(page, page.locator("[download='figure3.png']")))
    assert figure.size == Image.open(finished_project.results / "figures" / "figure3.png").size
    picture = ElementTree.parse(download_file(page, page.locator(".endings .save")))
    assert "In triads: 0% of runs in Heider's balance" in "".join(picture.getroot().itertext())
    methods = download_file(page, page.locator("[download='methods.txt']")).read_text()
    assert methods.split("\n\n") == page.locator("#methods-text p").all_text_contents()
    assert "<b>x</b>" in methods and page.locator("img[src=x], #methods b").count() == 0


def test_latex_tables_compile(finished_project, tmp_path):
    tables = [path.read_text() for path in finished_project.results.glob("tables/*.tex")]
    assert len(tables) >= 11 and any("textbackslash" in table for table in tables)
    preamble = "\\documentclass{article}\\usepackage{booktabs,graphicx}\\begin{document}\n"
    (tmp_path / "all.tex").write_text(preamble + "\n".join(tables) + "\\end{document}\n")
    run = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, timeout=120)
    assert run.returncode == 0, run.stdout.decode(errors="replace")


def test_snakemake_report(finished_project):
    finished_project.run("--report", finished_project.directory / "snakemake.html")
    assert "five balanced triads" in (finished_project.directory / "snakemake.html").read_text()
