"""Runs the libFuzzer targets one after another, and prints what each did. See docs/fuzzing.md."""
import argparse
import re
import resource
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAMES = sorted(path.stem.removeprefix("fuzz_") for path in HERE.glob("fuzz_*.c"))
MAX_BYTES = 16384  # FUZZ_MAX_BYTES
HANG_SECONDS = 120


def seconds(text: str) -> int:
    found = re.fullmatch(r"([1-9]\d*)([smh]?)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time such as 90s, 10m or 2h")
    return int(found[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[found[2]]


def last_number(pattern: str, log: str) -> str:
    return str(["-", *re.findall(pattern, log, re.MULTILINE)][-1])


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(build: Path, name: str, limit: int) -> list[str]:
    """Returns the target's row of the table."""
    home = build / "fuzz" / name
    for folder in ("corpus", "seeds", "found"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    inputs = [home / "corpus", home / "seeds", HERE / "failures" / name]
    command = [
        str(build / "test-bin" / f"fuzz_{name}"), f"--seeds={home}/seeds",
        f"-max_total_time={limit}", f"-max_len={MAX_BYTES}", f"-timeout={HANG_SECONDS}",
        f"-artifact_prefix={home}/found/", "-print_final_stats=1",
        *(str(folder) for folder in inputs if folder.exists()),
    ]
    print(f"{name}: running for {limit} s, with its log in {home}/log", flush=True)
    cpu_before = cpu_seconds_of_children()
    with (home / "log").open("w") as file:
        status = subprocess.run(command, stdout=file, stderr=file, check=False).returncode
    log = (home / "log").read_text(errors="replace")
    saved = re.search(r"Test unit written to (\S+/(?:crash|leak|oom|timeout)-\w+)", log)
    return [
        name,
        last_number(r"^stat::number_of_executed_units: (\d+)", log),
        last_number(r"^#\d+.* cov: (\d+)", log),
        last_number(r"^#\d+.* corp: (\d+)", log),
        f"{cpu_seconds_of_children() - cpu_before:.0f}",
        "none" if status == 0 else saved[1] if saved else f"status {status}; see the log",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description="Runs the fuzzers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--time", type=seconds, default="10m", help="for each; 10m by default")
    parser.add_argument("--build", type=Path, default="build-fuzz", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in set(options.names) - set(NAMES):
        parser.error(f"there is no fuzzer '{name}'; there are {', '.join(NAMES)}")
    rows = [fuzz(options.build, name, options.time) for name in options.names or NAMES]
    print()
    for row in [["FUZZER", "RUNS", "EDGES", "CORPUS", "CPU S", "FAILURE"], *rows]:
        print("{:<12} {:>10} {:>7} {:>7} {:>7}  {}".format(*row))
    return 0 if all(row[-1] == "none" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
