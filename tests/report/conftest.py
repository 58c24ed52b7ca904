import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def file(tmp_path):
    return tmp_path / "page.html"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Chromium is not on the PATH. `make test` gets it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, the page must have had no error and asked for nothing else."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
    errors, requests, visited = [], set(), set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))

    def go(file):
        visited.add(file.as_uri())
        page.goto(file.as_uri())
        return page

    yield go
    page.close()
    assert (errors, requests) == ([], visited)


@pytest.fixture
def opened(visit, darm, file):
    def write_and_open(model="m", **options):
        darm.report(model, file, **options)
        return visit(file)

    return write_and_open
