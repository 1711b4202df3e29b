"""Runs Snakemake in a subprocess for the command and the API, shows its progress, and reports its errors."""

import json
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from social_balance import get_workflow_root
from social_balance.cache.repeat_checks import REBUILD_HINT
from social_balance.display.channel import CHANNEL_VARIABLE, RESUME_HINT, ProgressChannel
from social_balance.display.console import ProgressDisplay, strip_control_characters
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError, suggest_choice

REPORT_TARGETS = ("all", "report", "robustness")
TARGETS = (*REPORT_TARGETS, "cells", "tables", "figures", "exact", "audit", "drivers", "partial", "download")

_SNAKEMAKE_SCRIPT = get_workflow_root() / "workflow" / "scripts" / "run_snakemake.py"
_POLL_SECONDS = 0.25
_SHUTDOWN_TIMEOUT_SECONDS = 30  # for replies in flight, and for Snakemake to cancel cluster jobs
_MAX_QUOTED_LINES = 12
# Lines in the formats of `jobs.main`. The display replaces progress lines, and errors are reported at the end.
_HIDDEN_LINE = re.compile(r"\[\d\d:\d\d:\d\d\] |\S+: Error: ")
_LOGGED_ERROR = re.compile(r"^[\d :,-]+Error: (.*)", re.MULTILINE | re.DOTALL)

type Event = dict[str, Any]


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else ""


def _read_new_lines(file: BinaryIO) -> list[str]:
    """Return the complete lines appended to `file` since the previous call."""
    complete, newline, remainder = file.read().rpartition(b"\n")
    file.seek(-len(remainder), os.SEEK_CUR)
    return complete.decode(errors="replace").split("\n") if newline else []


def _signal_run(process: Popen[bytes], signal_number: int) -> None:
    """Send a signal to Snakemake and all its jobs, which form one process group."""
    with suppress(ProcessLookupError, PermissionError):  # All have exited. macOS reports that as EPERM.
        os.killpg(process.pid, signal_number)


@contextmanager
def _supervise_run(process: Popen[bytes], display: ProgressDisplay) -> Iterator[None]:
    """Forward Ctrl-Z to the run, and stop the run if the block raises, as it does on Ctrl-C.

    The run has its own process group, so each job gets exactly one SIGINT, whether the terminal or another process
    signaled the command. A job then stores its replies in flight, which a second signal would discard.
    """

    def suspend_run(*_: object) -> None:
        _signal_run(process, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        _signal_run(process, signal.SIGCONT)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, suspend_run))
        try:
            yield
        except BaseException:
            stack.callback(_signal_run, process, signal.SIGKILL)
            _signal_run(process, signal.SIGINT)
            display.print_line("Storing the replies in flight. Press Ctrl-C again to discard them.")
            with suppress(TimeoutExpired):
                process.wait(_SHUTDOWN_TIMEOUT_SECONDS)
            raise


def _monitor_run(process: Popen[bytes], channel: ProgressChannel, display: ProgressDisplay) -> list[Event]:
    """Update `display` until Snakemake exits. Return its error events."""
    steps, errors = "", []
    channel.events_path.touch()
    with channel.stdout_path.open("rb") as stdout, channel.events_path.open("rb") as events:
        while process.returncode is None:
            with suppress(TimeoutExpired):
                process.wait(_POLL_SECONDS)
            for event in map(json.loads, _read_new_lines(events)):
                if event["event"] == "progress":
                    steps = f"{event['done']} of {event['total']} steps"
                else:
                    errors.append(event)
            display.show_jobs(channel.read_progress(), steps)
            for line in _read_new_lines(stdout):
                if not _HIDDEN_LINE.match(line):
                    display.print_line(line)
    return errors


def _describe_job_error(event: Event, directory: Path) -> str:
    """Return the cause of a job's failure. Its log ends with the error unless the job was killed."""
    rule, log_path = event["rule_name"], event["log"][0]
    log_text = _read_text(directory / log_path)
    if match := _LOGGED_ERROR.search(log_text):
        return match[1]
    if "Traceback (most recent call last)" in log_text:
        return f"The step '{rule}' failed: {log_text.splitlines()[-1]}. Its traceback is in {log_path}"
    advice = "If it ran out of memory or time, raise the limit or use a smaller model"
    return f"The step '{rule}' was terminated. {advice}. Its log is {log_path}. {event['rule_msg'] or ''}".strip()


def _describe_failure(errors: list[Event], channel: ProgressChannel, directory: Path) -> str:
    """Return each distinct cause of a failed run, or Snakemake's own error if no job or cell has one."""
    # The summary has the causes of the `cell` and `probe` jobs.
    failed_jobs = [event for event in errors if event.get("log") and event["rule_name"] not in ("cell", "probe")]
    causes = [*(_describe_job_error(event, directory) for event in failed_jobs), _read_text(channel.summary_path)]
    if any(causes):
        return "\n".join([*dict.fromkeys(filter(None, causes)), RESUME_HINT])
    if not errors:  # Snakemake rejected its arguments before it loaded the plugin.
        last_line = _read_text(channel.stderr_path).rpartition("\n")[2]
        return f"Snakemake stopped.\n{last_line.removeprefix('run_snakemake.py: error: ')}"
    message = errors[0].get("message") or f"The step '{errors[0]['rule_name']}' failed. See .snakemake/log/"
    if errors[0].get("exception") == "MissingRuleException":
        target = message.partition("No rule to produce ")[2].partition(" (if you")[0]
        return f"This study has no target or file '{target}'. {suggest_choice(target, TARGETS)}"
    return "\n".join(["Snakemake stopped.", *message.splitlines()[:_MAX_QUOTED_LINES]])


def _run_once(arguments: Sequence[str], directory: Path, builds_report: bool, env: Mapping[str, str]) -> str:
    (metadata_directory := directory.absolute() / ".snakemake").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="channel-", dir=metadata_directory, ignore_cleanup_errors=True) as channel_directory:
        channel = ProgressChannel(Path(channel_directory))
        env = {**os.environ, **env, CHANNEL_VARIABLE: channel_directory}
        command = [sys.executable, "-P", str(_SNAKEMAKE_SCRIPT), str(channel.events_path), *arguments, "--keep-going"]
        # The streams are files, because a job that outlived Snakemake would keep a pipe open.
        with channel.stdout_path.open("ab") as stdout, channel.stderr_path.open("ab") as stderr:
            run = Popen(command, cwd=directory, env=env, stdin=DEVNULL, stdout=stdout, stderr=stderr, process_group=0)
        with ProgressDisplay(builds_report) as display, run, _supervise_run(run, display):
            errors = _monitor_run(run, channel, display)
            if run.returncode == 0:
                display.print_elapsed_time()
                return strip_control_characters(_read_text(channel.summary_path))
        if input_error := _read_text(channel.input_error_path):
            raise StudyError(strip_control_characters(input_error))
        raise EngineError(strip_control_characters(_describe_failure(errors, channel, directory)))


def run_snakemake(arguments: Sequence[str], directory: Path, builds_report: bool, env: Mapping[str, str]) -> str:
    """Run Snakemake in `directory` and show its progress.

    Args:
        arguments: Snakemake's command-line arguments.
        directory: The study's directory.
        builds_report: Whether the targets include the report.
        env: Variables to add to the environment of Snakemake and its jobs.

    Returns:
        Advice to print after the run, or "".

    Raises:
        StudyError: The config or an input file is invalid.
        EngineError: A job failed. The message has each cause.
    """
    try:
        return _run_once(arguments, directory, builds_report, env)
    except EngineError as error:
        if REBUILD_HINT not in str(error):
            raise
    print("A model has failed the repeatability check, so its finished cells are rebuilt from sampled answers.")
    return _run_once(arguments, directory, builds_report, env)
