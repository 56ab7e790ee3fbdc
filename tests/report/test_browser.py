import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import bayescheck as bc
from bayescheck.report.study_page import OMITTED

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAMES = [
    "km/h",
    "$x_1$",
    "<b>",
    "Größe",
    "**bold**",
    "[link](page.html)",
    "<img src=x>",
    r"$\frac{$",
]


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")
def test_a_report_is_self_contained_and_names_stay_text(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, len(NAMES))), columns=NAMES)
    data["<i>y</i>"] = data["<b>"] + data[NAMES[-1]] + rng.normal(size=60)
    path = bc.compare(bc.Regression("`<i>y</i>` ~ ."), data, seed=1).report(tmp_path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        for width in 1280, 375:
            page = browser.new_page(viewport={"width": width, "height": 800})
            requests, errors = [], []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.on("console", lambda message, seen=errors: seen.append(message.text))
            page.on("pageerror", lambda error, seen=errors: seen.append(error))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert errors == []
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) > 10
            assert min(widths) > 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            text = page.inner_text("main")
            assert OMITTED not in text
            for name in NAMES:
                assert f"coef[{name}]" in text
            assert "<i>y</i>" in page.inner_text("h1")
            assert page.locator("h1 *, td b, td img, main a:not([href^='#'])").count() == 0
