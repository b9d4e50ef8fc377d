"""What the maker of a fixture and its test agree on."""

import httpx2

SHOP_PORT = 28417  # a stored crew names its tools' address. The system never hands out a port this low.
SHOP_TOKEN = "sample-shop-token"
PASSWORD = "only for the released fixtures"


def send_form(url, path, **fields):
    """A browser that the form has signed in."""
    browser = httpx2.Client(base_url=url, trust_env=False, timeout=60)
    browser.get(path).raise_for_status()
    sent = browser.post(path, data=fields | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
    assert sent.is_redirect, sent.text
    return browser
