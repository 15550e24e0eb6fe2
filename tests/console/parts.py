"""The parts of the console that tests look at."""

from playwright.sync_api import Locator, Page

MARKUP = '<img src="x" onerror="document.title=1"><b id="injected">&amp;</b>'


def region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def verdict(page: Page) -> Locator:
    return region(page, "Verdict").get_by_role("heading")


def stat(page: Page, name: str) -> Locator:
    return page.locator(".stat").filter(has=page.get_by_text(name, exact=True)).locator("dd")


def rows(page: Page, card: str = "Records") -> Locator:
    """The rows of a list of records."""
    return region(page, card).locator("summary")


def values(page: Page, card: str = "Records") -> Locator:
    return rows(page, card).locator("> :last-child")
