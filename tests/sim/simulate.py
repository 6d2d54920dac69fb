"""Runs many seeds of the cluster simulator, in batches that a later run does not repeat."""
import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
BATCH_SEEDS = 100
RANDOM, MODEL = "cluster_test_random", "cluster_test_model"


@dataclass(frozen=True)
class Batch:
    program: Path
    first: int
    count: int

    def record(self) -> Path:
        return self.program.parent / f"{self.first}+{self.count}.json"


@dataclass
class Result:
    totals: dict[str, int]
    failures: dict[str, str]  # The last words of each seed that failed.
    cpu_seconds: float


def keep(program: Path, records: Path) -> Path:
    """Copies a program beside its records, since a seed repeats only with the same code."""
    content = program.read_bytes()
    kept = records / hashlib.sha256(content).hexdigest()[:16] / program.name
    if not kept.exists():
        write_whole(kept, content, 0o755)
    return kept


def write_whole(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as new:
        new.write(content)
    os.chmod(new.name, mode)
    os.replace(new.name, path)


def split(program: Path, first: int, count: int) -> list[Batch]:
    end = first + count
    return [Batch(program, start, min(BATCH_SEEDS, end - start))
            for start in range(first, end, BATCH_SEEDS)]


def parse(output: str, cpu_seconds: float) -> Result | None:
    """Returns None if the program did not reach its end."""
    totals = re.search(r"^totals: (.*)$", output, re.MULTILINE)
    if not totals:
        return None
    failures, words = {}, ""
    for line in output.splitlines():
        if seed := re.match(r"To see it: PONTOON_SIM_SEED=(\d+)", line):
            failures[seed[1]], words = words or "it crashed", ""
        elif not line.startswith("["):
            words = line
    pairs = (pair.split("=") for pair in totals[1].split())
    return Result({name: int(number) for name, number in pairs}, failures, cpu_seconds)


def run(batch: Batch) -> Result:
    if batch.record().exists():
        return Result(**json.loads(batch.record().read_text()))
    environment = {name: value for name, value in os.environ.items()
                   if not name.startswith(("PONTOON_", "CMOCKA_"))}
    environment |= {"PONTOON_SIM_SEED": str(batch.first), "PONTOON_SIM_SEEDS": str(batch.count)}
    with subprocess.Popen([batch.program], env=environment, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, errors="replace") as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    result = parse(output, usage.ru_utime + usage.ru_stime)
    if not result or bool(process.returncode) != bool(result.failures):
        sys.exit(f"{batch.program} broke off in the seeds from {batch.first}:\n{output[-2000:]}")
    write_whole(batch.record(), json.dumps(asdict(result)).encode())
    print(f"{batch.program.name}: seeds {batch.first} to {batch.first + batch.count - 1}, "
          f"failed: {' '.join(result.failures) or 'none'}", flush=True)
    return result


def report(program: Path, results: list[Result]) -> bool:
    """Returns whether every seed passed."""
    totals = sum((Counter(result.totals) for result in results), Counter[str]())
    failures = {seed: words for result in results for seed, words in result.failures.items()}
    print(f"\n{program.name} ({program.parent.name})")
    for name in results[0].totals:
        print(f"  {name.replace('_', ' '):20}{totals[name]:>14,}")
    print(f"  {'processor seconds':20}{sum(result.cpu_seconds for result in results):>14,.0f}")
    print(f"  {'failing seeds':20}{len(failures):>14,}")
    for seed, words in failures.items():
        print(f"\n{words}\n  PONTOON_SIM_SEED={seed} PONTOON_SIM_SEEDS=1 PONTOON_SIM_LOG=1",
              program)
    return not failures


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 1 up")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev simulate", description=__doc__)
    parser.add_argument("--seeds", type=positive, default=20000, help="how many (20000)")
    parser.add_argument("--first", type=positive, default=1, help="the first seed (1)")
    parser.add_argument("--jobs", type=positive, default=os.cpu_count(),
                        help="batches at a time (one for each processor)")
    parser.add_argument("--programs", type=Path, default=BUILD / "simulator/test-bin",
                        metavar="DIR", help=f"take {RANDOM} and {MODEL} from here, ready built")
    parser.add_argument("--records", type=Path, default=BUILD / "simulated", metavar="DIR",
                        help="where finished batches are noted (build/simulated)")
    arguments = parser.parse_args()
    for name in RANDOM, MODEL:
        if not (arguments.programs / name).is_file():
            parser.error(f"{arguments.programs} has no {name}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    plans = [split(keep(arguments.programs / name, arguments.records.resolve()), arguments.first,
                   count)
             for name, count in ((RANDOM, arguments.seeds), (MODEL, arguments.seeds // 100))
             if count]
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        started = [pool.map(run, batches) for batches in plans]
        results = [list(each) for each in started]
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command goes on from here")
    finally:
        pool.shutdown(cancel_futures=True)
    passed = [report(batches[0].program, each) for batches, each in zip(plans, results)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
