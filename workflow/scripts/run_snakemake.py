"""Runs Snakemake with a logger plugin that writes events as JSON lines.

Usage: `python run_snakemake.py EVENTS_FILE [SNAKEMAKE_ARGUMENT ...]`.
"""

import json
import logging
import signal
import sys

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

_EVENT_FIELDS = {
    LogEvent.PROGRESS: ("done", "total"),
    LogEvent.JOB_ERROR: ("rule_name", "rule_msg", "log"),
    LogEvent.ERROR: ("exception", "message"),
}


class LogHandler(LogHandlerBase):
    """Appends progress and error events to EVENTS_FILE. Snakemake's own handlers stay active."""

    writes_to_stream = writes_to_file = needs_rulegraph = False
    has_filter = has_formatter = True  # The default filter would drop events under --quiet.

    def emit(self, record: logging.LogRecord) -> None:
        if (event := vars(record).get("event")) in _EVENT_FIELDS:
            fields = {name: getattr(record, name, None) for name in _EVENT_FIELDS[event]}
            with open(sys.argv[1], "a") as file:
                file.write(json.dumps({"event": event, **fields}, default=str) + "\n")


if __name__ == "__main__":
    from snakemake.cli import main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background process inherits SIG_IGN.
    LoggerPluginRegistry().register_plugin("snakemake_logger_plugin_social_balance", sys.modules[__name__])
    main([*sys.argv[2:], "--logger", "social-balance"])
