"""The web page, in headless Chromium."""

import json
import shutil

import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from torch import nn

import numprobe
from bench.tokens import serving
from command import numprobe_command
from language_models import llama, recorded, sequences_of
from msprobe_dumps import only
from toys import alter_output, train, transformer
from trainings import watched


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def visit(browser):
    """Opens a file. No page may log anything, fail, or ask for anything but itself."""
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on(
        "request", lambda request: request.is_navigation_request() or complaints.append(request.url)
    )

    def open_file(path, anchor=""):
        page.goto("about:blank")
        page.goto(path.as_uri() + anchor)
        page.wait_for_selector("header", timeout=60_000)
        return page

    yield open_file
    page.close()
    assert complaints == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A gain on two tokens and a few channels, in the second of three blocks."""
    folder, gain = tmp_path_factory.mktemp("page"), torch.ones(12, 64)
    gain[5:7, 20:40] = 1.05
    for name in ("golden", "target"):
        model = transformer()
        if name == "target":
            alter_output(model.blocks[1].act, lambda y: y * gain)
        optimizer = torch.optim.SGD(model.parameters())
        train(folder / name, model, count=2, optimizer=optimizer, tensors=True)
    done = numprobe_command("compare", "golden", "target", "--html", "报告 1.html", cwd=folder)
    assert done.returncode == 1, done.stderr
    return folder / "报告 1.html"


def test_tokens_are_a_heat_map_that_names_each_cell(visit, runs, tmp_path):
    model, sequences = llama(), sequences_of([14, 9])
    recorded(runs[0], model, serving.one_by_one, sequences)
    recorded(runs[1], model, lambda m: serving.packed(m, sequences, restarts=False))
    numprobe.compare(*runs, html=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator("#answer")).to_contain_text("First at sequence 1, position 0")
    canvas = page.locator("#tokens canvas")
    canvas.hover(position={"x": 290, "y": 5})
    expect(page.locator(".tip")).to_contain_text("model.embed_tokens, sequence 0, position")


def test_it_opens_on_the_answer_and_the_way_to_it(visit, report):
    page = visit(report)
    expect(page.locator("#verdict")).to_have_text("DIVERGED")
    expect(page.locator("#culprit")).to_have_text("blocks.1.act")
    expect(page.locator(".source .here")).to_contain_text("lambda y: y * gain")
    opened = page.locator('#tree [aria-expanded="true"] > :first-child').all_inner_texts()
    assert [text.split()[1] for text in opened] == ["Transformer", "blocks.1", "act"]
    expect(page.locator("#tree .row", has_text="blocks.0")).to_contain_text("✓")
    expect(page.locator("#tree .row", has_text="blocks.2")).to_contain_text("▲")
    index = json.loads(page.locator("#pictures td").first.inner_text())
    assert index[1] in (5, 6) and 20 <= index[2] < 40
    expect(page.locator("#pictures")).to_contain_text("by token")
    expect(page.locator("#grid canvas")).to_be_visible()


def test_search_filters_keys_and_links_lead_to_the_culprit(visit, report):
    page, title = visit(report), "#details h2"
    page.keyboard.press("/")
    page.keyboard.type("BLOCKS.1.act gelu")
    page.select_option("#phase", "forward")
    expect(page.locator("#status")).to_contain_text("2 calls found")
    page.locator("#tree .row", has_text="aten.gelu").click()
    page.locator("#details a", has_text="aten.mul").click()
    expect(page.locator(title)).to_have_text("aten.mul in blocks.1.act")

    page.fill("#search", "")
    page.select_option("#phase", "")
    page.locator("#tree").press("ArrowUp")
    expect(page.locator(title)).to_have_text("aten.gelu in blocks.1.act")
    anchor = "#" + page.url.partition("#")[2]
    page.keyboard.press("n")
    expect(page.locator(title)).to_have_text("aten.mul in blocks.1.act")
    page.get_by_role("button", name="guilty").click()
    expect(page.locator("#tree .row")).to_have_count(1)
    expect(visit(report, anchor).locator(title)).to_have_text("aten.gelu in blocks.1.act")

    width = page.locator("#plot canvas").bounding_box()["width"]
    page.locator("#plot canvas").click(position={"x": width * 0.6, "y": 80})
    expect(page.locator("#details p").first).to_contain_text("backward")
    page.click("#go")
    expect(page.locator("#details .bar")).to_contain_text("guilty")


def test_light_and_dark(visit, report):
    page = visit(report)

    def paper():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = paper()
    page.emulate_media(color_scheme="dark")
    assert paper() != light
    page.click("#theme")
    assert paper() == light


def test_names_stay_text(visit, runs, tmp_path):
    name = "</script><img src=x onerror=alert(1)>{0}&amp;<!--"
    for run, slope in zip(runs, (0.1, 0.2), strict=True):
        model = nn.ModuleDict({name: nn.LeakyReLU(slope)})
        with numprobe.record(run, model):
            model[name](torch.linspace(-1, 1, 9))
    result = numprobe.compare(*runs, html=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator("#culprit")).to_have_text(name)
    expect(page.locator("#details")).to_contain_text("≠ negative_slope")
    assert page.locator("img").count() == 0
    page.set_content(result._repr_html_())
    assert name in page.inner_text("pre") and page.locator("img").count() == 0


def test_the_chain_of_a_nan(visit, tmp_path):
    model = transformer()
    alter_output(model.blocks[1].up, lambda y: y + (y * 0).sqrt())
    train(tmp_path, model, keep_nonfinite=1)
    numprobe_command("nan", tmp_path, "--html", tmp_path / "nan.html")
    page = visit(tmp_path / "nan.html")
    expect(page.locator("#pictures")).to_be_visible()
    page.locator("#chain a").nth(1).click()
    expect(page.locator("#details h2")).to_have_text("aten.mul in blocks.1.up")


def test_a_monitors_curves_and_alerts(visit, tmp_path):
    model = transformer()
    weight = model.head.weight
    run = watched(
        tmp_path / "a", model, hooks={"after": lambda s: s == 9 and weight.grad.mul_(1e3)}
    )
    numprobe_command("monitor", run, "--html", tmp_path / "monitor.html")
    page = visit(tmp_path / "monitor.html")
    expect(page.locator("#tensor")).to_have_value("head.weight")
    expect(page.locator("#alerts")).to_contain_text("spike")
    page.select_option("#quantity", "update")
    expect(page.locator("#tensor")).to_have_value("head.weight")

    numprobe.compare(watched(tmp_path / "b", transformer()), run, html=tmp_path / "both.html")
    expect(visit(tmp_path / "both.html").locator("#course canvas")).to_be_visible()


def test_the_pages_of_the_other_commands(visit, report, tmp_path):
    def page_of(*command):
        numprobe_command(*command, "--html", tmp_path / "page.html", cwd=report.parent)
        return visit(tmp_path / "page.html")

    expect(page_of("show", "golden", "--step", 1).locator("#stepView")).to_have_text(
        "step 1, rank 0"
    )
    page = page_of("check", "golden", "--include", "aten.gelu", "--steps", 0)
    expect(page.get_by_role("button", name="clean")).to_contain_text("6")
    expect(page_of("compare", "golden", "absent").locator("h1")).to_contain_text("does not exist")
    for seed in (0, 1):
        torch.save(transformer(seed).state_dict(), tmp_path / f"{seed}.pt")
    page = page_of("compare", tmp_path / "0.pt", tmp_path / "1.pt")
    expect(page.locator("#parameters")).to_contain_text("head.weight")

    numprobe_command(
        "msprobe",
        "graph_visualize",
        "-tp",
        "target",
        "-gp",
        "golden",
        "-o",
        tmp_path,
        cwd=report.parent,
    )
    expect(visit(only(tmp_path, "compare_*.html")).locator("#culprit")).to_have_text("blocks.1.act")


def test_a_long_run_gives_a_small_page(visit, runs, tmp_path):
    for run, is_target in zip(runs, (False, True), strict=True):
        x = torch.linspace(0.1, 1, 16) * (1 + is_target * 2**-22)
        with numprobe.record(run):
            for turn in range(100_000):
                (x * (turn + (is_target and turn == 99_990) * 1e3)).log1p()
    result = numprobe.compare(*runs, html=tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 15e6
    page = visit(tmp_path / "page.html")
    expect(page.locator("#tree .blamed")).to_be_visible()
    assert page.locator("#tree .row").count() < 60
    assert page.inner_text("#details .bar a") == f"#{result.culprit.call}"
    assert "left out" not in page.inner_text("#status")


def test_past_its_size_a_page_keeps_the_surroundings_of_the_suspect(visit, tmp_path):
    x, model = torch.ones(1), nn.Threshold(2, torch.nan)
    with numprobe.record(tmp_path):
        for _ in range(260_000):
            x.view(1)
        model(x).sum()
    numprobe.find_nan(tmp_path, html=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator("#tree .blamed")).to_contain_text("aten.threshold")
    expect(page.locator("#status")).to_contain_text("210,003 calls far from the suspects")


def test_a_followed_run_is_marked_and_has_a_bar_for_each_module(visit, runs, tmp_path):
    model = transformer().bfloat16()
    alter_output(model.blocks[0].up, lambda y: y * 1.125)
    alter_output(model.blocks[2].act, lambda y: y * 1.5)
    train(runs[0], transformer(), for_follow=True)
    train(runs[1], model, follow=runs[0])
    numprobe.compare(*runs, html=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator("#followed")).to_have_text("FOLLOWED")
    expect(page.locator("#ranking code.guilty")).to_have_text(["✖ blocks.2.act", "✖ blocks.0.up"])
    widths = [bar.bounding_box()["width"] for bar in page.locator("#ranking .filled").all()]
    assert len(widths) > 20
    assert widths == sorted(widths, reverse=True)
    assert widths[0] > widths[1] > widths[2] > 0
