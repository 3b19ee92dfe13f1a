"""Log records as notes on standard error."""

import logging

import pytest

from mdistance.cli.terminal import show_notes_and_progress
from mdistance.messages import Message, Option

MESSAGE = Message("100% sure? Pass ", Option("time_column", "none"), ".")


@pytest.mark.parametrize("log_arguments", [(MESSAGE,), ("%s", MESSAGE)], ids=["as message", "as argument"])
def test_logged_message_is_printed_with_flags(log_arguments, capsys):
    with show_notes_and_progress():
        logging.getLogger("mdistance").warning(*log_arguments)
    assert capsys.readouterr().err == "100% sure? Pass --time-column none.\n"


def test_logged_message_keeps_keywords_for_other_handlers(caplog):
    with show_notes_and_progress():
        logging.getLogger("mdistance").warning(MESSAGE)
    assert caplog.messages == ["100% sure? Pass time_column='none'."]
