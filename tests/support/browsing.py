"""Reads the report as it stands in the browser."""

import csv


def rows(page, table="findings"):
    return page.locator(f"#{table}-table tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def sides(page):
    return [tuple(row[:2]) for row in rows(page)]


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as saved:
        return list(csv.reader(saved))


def cut_off(page):
    """Whatever sticks out of the window or out of its own box."""
    return page.evaluate(
        """[...document.querySelectorAll("h1, h2, h3, p, td, a, input, select, button")].filter(one =>
               one.getBoundingClientRect().right > document.documentElement.clientWidth + 1
               || (!one.matches("input, select") && one.clientWidth && one.scrollWidth > one.clientWidth + 1)
           ).map(one => one.outerHTML)"""
    )
