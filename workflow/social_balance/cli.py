"""The `social-balance` command, a front end for the Snakemake workflow."""

import argparse
import json
import os
import re
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from social_balance import PRECISION_VARIABLE, __version__, get_workflow_root, snakefile
from social_balance.config.schema import Study
from social_balance.display.channel import RESUME_HINT
from social_balance.display.console import strip_control_characters
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError
from social_balance.paths import DEFAULT_CONFIG, Paths, find_local_config
from social_balance.workflow import devices
from social_balance.workflow.launch import REPORT_TARGETS, TARGETS, run_snakemake

_INCLUDE_DIRECTIVE = "include: social_balance.snakefile()"
_MAX_TEXT_WIDTH = 100
_MAX_FINDINGS_PARAGRAPHS = 5  # More would fill the screen.
_SIGINT_EXIT_STATUS = 130
_MAX_COUNT = 10_000  # of prompts in a setting, or of answers in a sample
_TABLE_ROW = re.compile(r"\S  +\S")

type _Handler = Callable[[argparse.Namespace], None]

_SNAKEFILE_TEMPLATE = f"""\
import social_balance


{_INCLUDE_DIRECTIVE}


# An included file cannot set the default target.
rule study:
    default_target: True
    input:
        rules.all.input,
"""


def build_config_schema() -> str:
    """Return the config's JSON Schema, for editors. No key is required, since the default config supplies each."""
    json_schema = Study.model_json_schema()
    del json_schema["required"], json_schema["$defs"]["Grid"]["required"]
    return json.dumps(json_schema, indent=1) + "\n"


def init_study(directory: Path) -> None:
    """Write a Snakefile, a config, the profiles and the examples. Raise FileExistsError if any of them exists."""
    file_contents = {
        "Snakefile": _SNAKEFILE_TEMPLATE,
        "config.yaml": "# yaml-language-server: $schema=config.schema.json\n" + DEFAULT_CONFIG.read_text(),
        "config.schema.json": build_config_schema(),
    }
    subdirectories = ("profiles", "studies")
    if existing := [name for name in (*file_contents, *subdirectories) if (directory / name).exists()]:
        raise FileExistsError(f"{directory} already has {', '.join(existing)}. Nothing was written")
    for name in subdirectories:
        shutil.copytree(get_workflow_root() / name, directory / name)
    for name, content in file_contents.items():
        (directory / name).write_text(content)


def _find_snakefile() -> Path:
    """Return ./Snakefile if `init` wrote it, since the user may have added rules. Otherwise return the package's."""
    local = Path("Snakefile")
    return local if local.is_file() and _INCLUDE_DIRECTIVE.encode() in local.read_bytes() else Path(snakefile())


def _read_config(path: Path | None) -> dict[str, Any]:
    """Read a study's file, or ./config.yaml. Unlike Snakemake's errors, a StudyError here names the file and line."""
    from social_balance.config.loading import read_yaml

    if path and not path.is_file():
        hint = "" if path.suffix else f" To make the target of that name, give `--target {path}`."
        raise StudyError(f"There is no study file {path}.{hint}")
    if not path and not Path("config.yaml").is_file():
        raise StudyError("There is no config.yaml here. Name a study's file, or write one with `social-balance init .`")
    return read_yaml(path or "config.yaml")


def _build_snakemake_arguments(options: argparse.Namespace, extra_arguments: list[str]) -> list[str]:
    """Return Snakemake's arguments. A local run gets all cores and GPUs, while a profile or executor sets its own."""
    arguments = [*options.target, "--snakefile", str(_find_snakefile())]
    arguments += ["--configfile", str(options.study)] if options.study else []
    arguments += ["--profile", options.profile] if options.profile else []
    is_local = not any(argument.startswith(("--profile", "--executor")) for argument in arguments + extra_arguments)
    if is_local and (gpu_count := len(devices.list_visible_devices())):
        arguments += ["--resources", f"gpu={gpu_count}"]
    if is_local or options.cores:
        arguments += ["--cores", options.cores or "all"]
    return [*arguments, *(["--quiet", "rules", "reason", "--dry-run"] if options.dry_run else []), *extra_arguments]


def _print_wrapped(text: str, is_error: bool = False) -> None:
    """Print `text` without control characters, word-wrapped in a terminal."""
    stream, width = sys.stderr if is_error else sys.stdout, min(shutil.get_terminal_size().columns, _MAX_TEXT_WIDTH)
    for line in strip_control_characters(text).splitlines():
        indent = " " * (len(line) - len(line.lstrip()))
        wrapped = textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        print(wrapped if stream.isatty() and not _TABLE_ROW.search(line) else line, file=stream, flush=True)


def _init_directory(options: argparse.Namespace) -> None:
    init_study(options.directory)
    print(f"Edit {options.directory / 'config.yaml'}, then run `social-balance run` in that directory.")


def _run_workflow(options: argparse.Namespace) -> None:
    """Run the `run`, `status` or `estimate` command, then print the findings and the path of the results."""
    _read_config(options.study)
    if options.audit and options.precision:
        raise StudyError("--precision and --target cannot be combined. Set the seeds first, then estimate the target")
    options.target = [f"estimate_{options.audit}"] if options.audit else options.target
    paths, extra_arguments = Paths(), options.snakemake_arguments
    is_dry_run = options.dry_run or bool({"-n", "--dry-run", "--dryrun"} & set(extra_arguments))
    builds_report = not is_dry_run and (not options.target or bool(set(options.target) & set(REPORT_TARGETS)))
    env = {PRECISION_VARIABLE: str(options.precision or "")}
    advice = run_snakemake(_build_snakemake_arguments(options, extra_arguments), Path(), builds_report, env)
    if builds_report and paths.findings.exists():
        paragraphs = paths.findings.read_text(encoding="utf-8").strip().split("\n\n")
        if len(paragraphs) > _MAX_FINDINGS_PARAGRAPHS:
            paragraphs[_MAX_FINDINGS_PARAGRAPHS:] = [f"The other findings are in {paths.findings}."]
        _print_wrapped("\n" + "\n\n".join(paragraphs) + "\n\n")
    if advice:
        _print_wrapped(f"{advice}\n\n")
    if builds_report and paths.report.exists():
        print(f"The report is {paths.report.absolute()}")
    elif options.command == "run" and not is_dry_run:
        print(f"The results are in {paths.results.absolute()}")


def _load_study(config_path: Path | None) -> Study:
    """Load and check a study as a run does, where its file overrides the config.yaml beside the Snakefile."""
    from social_balance.config.loading import load_study
    from social_balance.workflow.validation import check_study

    config, local_config = _read_config(config_path), find_local_config(_find_snakefile(), bool(config_path))
    check_study(study := load_study(DEFAULT_CONFIG, config if config_path else {}, (), local_config))
    return study


def _print_prompts(options: argparse.Namespace) -> None:
    from social_balance.workflow.prompt_preview import format_prompts

    for text in format_prompts(_load_study(options.study), options.count, bool(options.audit)):
        print(strip_control_characters(text), end="\n\n")


def _pack_study(options: argparse.Namespace) -> None:
    from social_balance.workflow.archive import pack_study

    archive = options.output
    answer_count, kilobytes = pack_study(_load_study(options.study), Paths(), archive), archive.stat().st_size / 1000
    print(f"{archive} holds the study and its {answer_count:,} answers ({kilobytes:,.0f} kB).")
    _print_wrapped("Unpack it, and `social-balance run` there rebuilds every table with no model, key or network.")


def _print_exchange(options: argparse.Namespace) -> None:
    from social_balance.analysis.exchange_text import format_exchange

    print(strip_control_characters(format_exchange(options.cell_file, options.run, options.t, options.i, options.j)))


def _export_sample(options: argparse.Namespace) -> None:
    from social_balance.analysis.label_sample import export_sample
    from social_balance.analysis.stored_study import open_results

    count, total = export_sample(open_results(Paths()), Paths(), options.output, options.count, options.seed)
    _print_wrapped(
        f"{options.output} has {count:,} of the study's {total:,} distinct answers, without the parser's verdicts.\n"
        "In the column 'label', write the sign that each answer gives to the tie that its prompt asks about: positive, "
        f"negative, neutral, or none if it gives no sign. Then run `social-balance score {options.output}`."
    )


def _score_labels(options: argparse.Namespace) -> None:
    from social_balance.report.commands.labels import score_labels

    _print_wrapped("\n\n".join(score_labels(options.labels, Paths())))


def _compare_studies(options: argparse.Namespace) -> None:
    from social_balance.report.commands.comparison import compare_studies

    _print_wrapped("\n\n".join(compare_studies(options.a, options.b, options.output)))


def _parse_number[T: (int, float)](number_type: type[T], low: float, high: float, text: str) -> T:
    with suppress(ValueError):
        if low <= (number := number_type(text)) <= high:
            return number
    noun = "an integer" if number_type is int else "a number"
    raise argparse.ArgumentTypeError(f"must be {noun} from {low:,} to {high:,}, got '{text}'")


def _parse_output(suffix: str, text: str) -> Path:
    if Path(text).suffix.lower() != suffix:
        raise argparse.ArgumentTypeError(f"must end in {suffix}, got {text}")
    return Path(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="social-balance", description="Run a study of social balance.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    parse_count = partial(_parse_number, int, 1, _MAX_COUNT)

    def add_command(name: str, handler: _Handler, description: str, output: str = "") -> Callable[..., Any]:
        """Add a command with the arguments that several share, and return its `add_argument`."""
        command = commands.add_parser(name, help=description, description=f"{description.capitalize()}.")
        command.set_defaults(handler=handler)
        if handler in (_run_workflow, _print_prompts, _pack_study):
            command.add_argument("study", nargs="?", type=Path, help="the study's file (default: config.yaml)")
        if handler is _run_workflow:
            command.epilog = "Arguments after -- are passed to Snakemake, as in: -- --config iterations=3"
            command.set_defaults(target=[] if name == "run" else [name], dry_run=False, precision=None, audit=None)
            command.add_argument("--profile", help="a Snakemake profile, such as profiles/slurm")
            command.add_argument("-c", "--cores", help="the maximum number of cores (default: all)")
        if output:
            parse_output, is_required = partial(_parse_output, output), handler is not _compare_studies
            command.add_argument("-o", "--output", type=parse_output, required=is_required, metavar=f"FILE{output}")
        return command.add_argument

    add = add_command("init", _init_directory, "write a commented study into a directory")
    add("directory", type=Path, help="created if it does not exist; no file in it is overwritten")

    add = add_command("prompts", _print_prompts, "print each setting's prompts, with no model, key or cost")
    add("-t", "--target", dest="audit", choices=["robustness"], help="also print the variants of this target")
    add("--count", type=parse_count, default=1, help="prompts of each form in a setting (default: 1)")

    add = add_command("estimate", _run_workflow, "send a few prompts, and project the cost of the rest")
    add("-t", "--target", dest="audit", choices=["robustness"], help="include the cost of this target")
    precision_help = "give the seeds, and their cost, for 95%% intervals of this many points either way"
    add("--precision", type=partial(_parse_number, float, 0.5, 50), metavar="POINTS", help=precision_help)

    add = add_command("run", _run_workflow, "run a study in this directory, or the part of it that is missing")
    add("-t", "--target", action="append", help=f"build only this: {', '.join(TARGETS)}, or a file (default: all)")
    add("-n", "--dry-run", action="store_true", help="only count the jobs")

    add_command("status", _run_workflow, "list the cells that are done, and the cause of each failure")

    add = add_command("answer", _print_exchange, "print the prompt and the answer behind one tie")
    add("cell_file", type=Path, help="a file under results/cells/")
    for name, meaning in {"run": "the run", "t": "the iteration", "i": "the rating agent", "j": "its target"}.items():
        add(name, type=partial(_parse_number, int, 0, 2**31 - 1), help=f"the number of {meaning}")

    add = add_command("sample", _export_sample, "export a blind sample of the answers for a person to label", ".csv")
    add("--count", type=parse_count, default=200, help="the number of answers (default: 200)")
    add("--seed", type=partial(_parse_number, int, 0, 2**31), default=0, help="selects another sample (default: 0)")

    add = add_command("score", _score_labels, "score the parser against a labelled sample, and write corrections")
    add("labels", type=Path, help="the file from `sample` with its labels, as CSV or as an Excel workbook")

    add = add_command("compare", _compare_studies, "compare the configs and the runs of two studies", ".csv")
    for name in "ab":
        add(name, type=Path, metavar=name.upper(), help="a study's directory, or an archive from `pack`")

    add_command("pack", _pack_study, "write an archive from which anyone can rebuild a finished study's tables", ".zip")
    return parser


def main() -> None:
    """Run the command in `sys.argv`. Exit with status 1 on an error, and 130 on an interrupt."""
    arguments, parser = sys.argv[1:], _build_parser()
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = parser.parse_known_args(arguments[:separator_index])
    options.snakemake_arguments = arguments[separator_index + 1 :]
    if options.handler is not _run_workflow and unknown + options.snakemake_arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown + options.snakemake_arguments)}")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}. Put Snakemake's arguments after --")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.handler(options)
    except BrokenPipeError:  # The reader, such as `head`, has exited. The flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StudyError, EngineError, OSError) as error:
        _print_wrapped(f"Error: {error}", is_error=True)
        sys.exit(1)
    except KeyboardInterrupt:
        _print_wrapped(f"\nStopped. {RESUME_HINT if options.command == 'run' else ''}", is_error=True)
        sys.exit(_SIGINT_EXIT_STATUS)


if __name__ == "__main__":
    main()
