"""The site, opened from a file in Chromium."""

import shutil
from statistics import geometric_mean

import pytest
from generated import (
    case_ids,
    commit_of,
    date_of,
    document,
    failed,
    kernel,
    record,
    save,
    timed,
    write_history,
)
from playwright.sync_api import expect, sync_playwright
from pool import Pool

from kvgate_reports.commands import dashboard

NIGHTS = 30
HOSTILE = "<img src=x onerror=alert(1)></script><a href='//x'>y</a> & \"q\""
PAGES = ("overview", "matrix", "cases", "roofline", "side")
STRAY_READ = {
    "kind": "out_of_bounds_read",
    "details": {"buffer": "page_table", "buffer_bytes": 512, "side": "end", "distance_bytes": 8},
}


def write_example(history):
    """A slowdown since night 20, a stray read since 27, a wrong value tonight, two more GPUs."""
    write_history(
        history,
        NIGHTS,
        80,
        code=lambda night, case: 1.1 if night >= 20 and "page=64,kv=fp8" in case else 1,
        driver=lambda night: "590.2" if night >= 10 else "580.1",
    )
    ids = case_ids(80)
    for night in range(25, NIGHTS):
        records = [
            failed(case, "out-of-bounds read: page_table (512 bytes)", **STRAY_READ)
            if night >= 27 and "page=1," in case and "splits=16" in case
            else record(case, bound_share=0.3)
            for case in ids
        ]
        if night == NIGHTS - 1:
            records[41] = failed(ids[41])
        save(history / f"check-{night}.json", document(records, night))
    other = document([timed(case, [200]) for case in ids[:9]], NIGHTS - 1, {"name": "Other GPU"})
    save(history / "other.json", other)
    records = [timed(HOSTILE, [9], kernel=HOSTILE), failed(ids[0], HOSTILE) | {"kernel": HOSTILE}]
    hostile = document(records, NIGHTS - 1, {"name": HOSTILE}, kernels=[kernel(HOSTILE)])
    times = {"us": 90, "floor_us": 60, "timed_us": 90, "timed_floor_us": 60}
    layers = [
        {"name": HOSTILE, "shape": HOSTILE, "count": 2, "calls": [], **times, "timed_us": us}
        for us in (30, 60)
    ]
    step = {"name": HOSTILE, "axes": {}, "kernels": HOSTILE, "layers": layers, **times}
    save(history / "hostile.json", hostile | {"steps": [step]})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    write_example(folder / "history")
    arguments = [folder / "history", "--out", folder / "site", "--night", date_of(NIGHTS - 1)]
    arguments += ["--repository", "https://git.example.org/a/b"]
    assert dashboard.main(list(map(str, arguments))) == 0
    return (folder / "site" / "index.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "these tests need Chromium; ci/test installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page = browser.new_page(offline=True)
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("requestfailed", lambda request: trouble.append(request.url))
    yield page
    page.close()
    assert not trouble


def settle(page):
    page.wait_for_function("document.querySelector('main').dataset.shown === location.hash")
    assert page.locator("[role=alert]").all_inner_texts() == []


def visit(page, address):
    page.goto(address)
    settle(page)


def follow(page, link):
    link.first.click()
    settle(page)


def test_the_first_screen_says_what_broke_and_since_when(page, site):
    visit(page, site)
    expect(page.locator("h1")).to_have_text(f"Night of {date_of(29)}: 2 new, 2 ongoing")
    slowdown = page.locator(".card", has_text="slower")
    expect(slowdown).to_contain_text(f"since {date_of(20)} (9 days)")
    expect(slowdown).to_contain_text("8 cases, all with page=64, kv=fp8")
    expect(slowdown).to_be_in_viewport()
    assert (page.locator("#new .card").count(), page.locator("#open .card").count()) == (2, 2)
    address = f"https://git.example.org/a/b/compare/{commit_of(19)}...{commit_of(20)}"
    expect(slowdown.get_by_role("link", name="commits")).to_have_attribute("href", address)


def test_a_pool_has_its_trend_beside_its_peer_and_a_series_for_each_card(page, report, tmp_path):
    pool = Pool(tmp_path / "history", 50, 3)
    pool.change(30, code={"": 1.1})
    pool.write_all()
    pool.change(0, name="peer", code={"": 2.2})
    for night in range(50):
        pool.write(night, "-peer")
    assert report("dashboard", tmp_path / "history", "--out", tmp_path / "site").status == 0
    visit(page, (tmp_path / "site/index.html").as_uri())
    expect(page.locator(".trend")).to_be_in_viewport()
    _, ratio, change, over_peer = (
        page.locator(".panel tbody tr").first.locator("td").all_inner_texts()
    )
    assert float(ratio) == pytest.approx(1.1 * geometric_mean(pool.usual) / 80, abs=0.02)
    assert (float(change.rstrip("%")), over_peer) == (pytest.approx(10, abs=0.5), "0.50")
    follow(page, page.get_by_role("link", name="slower"))
    names = sorted(page.locator(".legendtext").all_text_contents())
    assert names[:3] == ["GPU-0", "GPU-1", "GPU-2"]


def test_a_finding_has_a_picture_and_its_command(page, site):
    visit(page, site)
    follow(page, page.get_by_role("link", name="out-of-bounds read"))
    expect(page.locator(".picture")).to_contain_text("up to 8 bytes past its end")
    expect(page.locator(".command code").first).to_contain_text(
        "kvgate check paged_attention/batch=2"
    )
    expect(page.locator(".heat .fail")).to_have_text(["4 of 4"])


def test_a_history_shows_its_step_and_the_driver_change(page, site):
    visit(page, site)
    follow(page, page.get_by_role("link", name="slower"))
    expect(page.locator(".chart .annotation")).to_have_text(["slower", "driver 590.2"])


def test_the_heat_map_keeps_its_axes_and_filter_in_the_address(page, site):
    visit(page, f"{site}#matrix")
    assert page.locator(".heat tbody td").count() == 5 * 4
    page.get_by_label("Down").select_option("kv")
    settle(page)
    page.get_by_label("Filter").fill("splits=4 batch=2")
    page.keyboard.press("Enter")
    settle(page)
    page.reload()
    settle(page)
    expect(page.locator(".heat tbody th")).to_have_text(["bf16", "fp8"])
    follow(page, page.locator(".heat td a"))
    expect(page.locator("h1")).to_have_text("paged_attention/batch=2,page=1,splits=4")


def test_roofline_and_side_by_side(page, site):
    visit(page, f"{site}#roofline?q=kv%3Dfp8")
    assert page.locator(".scatterlayer .point").count() == 40
    visit(page, f"{site}#side?base=mine+on+Other+GPU")
    expect(page.locator("main li")).to_contain_text("geometric mean of 9")
    assert page.locator("a.best").count() == 9


def test_a_decode_step_is_drawn_to_scale(page, site):
    visit(page, f"{site}#step")
    picture = page.frame_locator("iframe")
    expect(picture.locator(".bars")).to_contain_text(HOSTILE)
    first, second, floor = (part.bounding_box() for part in picture.locator(".bar span").all())
    assert second["width"] == pytest.approx(2 * first["width"], abs=1)
    assert floor["x"] - first["x"] == pytest.approx(second["width"], abs=1)


def test_text_stays_text(page, site):
    visit(page, site)
    follow(page, page.get_by_role("link", name=HOSTILE))
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    job = page.url.partition("?")[2].partition("&")[0]
    for name in PAGES:
        visit(page, f"{site}#{name}?{job}")
        assert page.locator("main img, main script, .chart a").count() == 0
        assert HOSTILE in page.locator("main").text_content()


def test_every_page_fits_a_phone_in_the_dark(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit(page, site)
    links = page.locator(".card h3 a").evaluate_all("links => links.map(link => link.hash)")
    for address in (*(f"#{name}" for name in PAGES), *links):
        visit(page, site + address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 28)")


def test_a_bad_file_is_named_and_the_site_is_still_built(report, tmp_path):
    save(tmp_path / "history/good.json", document([record(case_ids(1)[0])]))
    (tmp_path / "history/cut.json").write_text('{"schema_version": 1, "comm')
    done = report("dashboard", tmp_path / "history", "--out", tmp_path / "site")
    assert (done.status, "cut.json" in done.err) == (2, True)
    assert "cut.json" in (tmp_path / "site/kvgate-data/overview.js").read_text()


def test_another_site_is_not_overwritten(report, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert report("dashboard", tmp_path, "--out", tmp_path).status == 2
    assert (tmp_path / "index.html").read_text() == "mine"
