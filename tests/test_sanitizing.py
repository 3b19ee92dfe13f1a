"""No password survives in a message, or in the form of a URL that is stored."""

import pytest

from mdistance.sanitizing import escape_url_password, redact_secrets, redact_url

REDACTED_URLS = {
    "postgresql://me:hunter2@db/shop": "postgresql://me:***@db/shop",
    "postgresql://me:hun@ter2@db:5432/shop": "postgresql://me:***@db:5432/shop",
    "postgresql://me:hun ter2@db/shop": "postgresql://me:***@db/shop",
    "postgresql://me:12 ter2@db/shop": "postgresql://me:***@db/shop",
    "postgresql://me:h/u?n#t:er2@db/shop": "postgresql://me:***@db/shop",
    "postgresql://me@server:hunter2@db/shop": "postgresql://me@server:***@db/shop",
    "postgresql://db:5432/shop?password=hun@ter2": "postgresql://db:5432/shop?password=***",
    "postgresql://me@db/shop?sslpassword=hun ter;2&port=1": "postgresql://me@db/shop?sslpassword=***&port=1",
    "mssql+pyodbc:///?odbc_connect=DSN%3Dshop%3BPWD%3Dhunter2": "mssql+pyodbc:///?odbc_connect=***",
    "mssql+pyodbc:///?odbc_connect=Driver={SQL Server};PWD=hunter2": "mssql+pyodbc:///?odbc_connect=***",
    "postgresql://me@db:5432/shop?sslmode=require": "postgresql://me@db:5432/shop?sslmode=require",
    "sqlite:////srv/shop.db": "sqlite:////srv/shop.db",
}


@pytest.mark.parametrize(("url", "expected"), REDACTED_URLS.items())
def test_redact_url_masks_secrets(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize("url", REDACTED_URLS.values())
def test_redact_url_is_idempotent(url):
    assert redact_url(url) == url


def test_redact_url_masks_unknown_parameter():
    assert redact_url("other://db/shop?credential=hunter2") == "other://db/shop?credential=***"


def test_redact_url_masks_all_of_unknown_syntax():
    assert redact_url("jdbc:oracle:thin:shop/hunter2@db") == "jdbc:***"


@pytest.mark.parametrize(("url", "expected"), REDACTED_URLS.items())
def test_redact_secrets_masks_url_in_message(url, expected):
    assert redact_secrets(f"Cannot read {url!r}. Give a path.") == f"Cannot read {expected!r}. Give a path."


@pytest.mark.parametrize("value", ["hunter2", "'hun ter2'", '"hun ter2"', "{hun;ter2}"])
def test_redact_secrets_masks_connection_string(value):
    assert redact_secrets(f"host=db sslpassword={value} port=1") == "host=db sslpassword=*** port=1"


@pytest.mark.parametrize("url", ["http://localhost:8000/items", "postgresql://me:***@db/shop?password=***"])
def test_redact_secrets_keeps_text_after_url(url):
    message = f"{url}, row 3: the user 'ann@example.invalid' is unknown."
    assert redact_secrets(message) == message


def test_escape_url_password_encodes_only_the_password():
    assert escape_url_password("x://me:a@b@db/shop?user=c@d") == "x://me:a%40b@db/shop?user=c@d"
