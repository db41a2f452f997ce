import os
import shutil
from pathlib import Path

import pytest
from builders import one_step_logs

import action_gap

HOSTILE = '<img src=x onerror="document.title=1">{{7*7}}'
LONG = "a_very_long_column_name_that_has_no_space_to_break_at" * 2
pytestmark = pytest.mark.ci


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    logs = one_step_logs(800, names=(HOSTILE, LONG), actions=("</b><script>wait $^$", "act & go"))
    return action_gap.gaps(logs, budget={"act & go": 0.2}, out=tmp_path_factory.mktemp("gaps") / "run")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from selenium import webdriver

    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync disable-dev-shm-usage" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in [*flags.split(), f"user-data-dir={tmp_path_factory.mktemp('browser')}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.mark.ci
@pytest.mark.parametrize("width", [1200, 340])
def test_the_report_in_a_browser(advised, browser, width):
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(Path(advised["report"]).resolve().as_uri())
    text = browser.execute_script("return document.body.innerText")
    assert text.index("The effects") < text.index("The findings") < text.index("What a change is worth")
    assert f"{HOSTILE} is over" in text and "</b><script>wait" in text and "act & go" in text
    assert browser.title == "What to change in these logs"
    assert browser.execute_script("return [document.scripts.length, document.images.length]") == [0, 2]
    assert browser.execute_script("return document.images[0].naturalWidth") > 0
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
