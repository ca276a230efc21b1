"""Opens the request log that the settings ask for."""

from shortlist.features.logs.request_log import RequestLog
from shortlist.server.settings import Settings

__all__ = ["RequestLog", "open_log"]


def open_log(settings: Settings) -> RequestLog:
    assert settings.request_log is not None
    return RequestLog(settings.request_log, settings.request_log_sample)
