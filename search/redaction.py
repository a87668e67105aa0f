"""Keeping the passwords in URLs out of logs, runs and reports."""

import logging
import re
from typing import Any

# Greedy up to the last @ of the word, since people do not always escape a password's own / or @.
_USER_INFO = re.compile(r"(://[^\s:/@]*):\S*@")
_QUERY = re.compile(r"((?:password|passwd|pwd|token)=)[^\s&'\"]+", re.IGNORECASE)


def redacted(text: str) -> str:
    return _QUERY.sub(r"\1***", _USER_INFO.sub(r"\1:***@", text))


def redact_logs() -> None:
    """Apply the same to whatever the libraries log, and drop their tracebacks: a command explains its own failure."""
    make_record = logging.getLogRecordFactory()

    def make_safe_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # A library's own formatting slip, which logging will report.
            return record
        if (safe := redacted(message)) != message:
            record.msg = safe
            record.args = ()
        record.exc_info = None
        return record

    logging.setLogRecordFactory(make_safe_record)
