"""The subcommands of ./dev. Each takes its arguments and returns an exit status."""

import os
import signal
import sys
from pathlib import Path

from scripts import ROOT, processes, programs, say, servers, venvs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NO_SERVER = "could not find or install Redis 7 or later, or Valkey"
LUA_CHECKERS = ("luacheck", "stylua")
# Celery prefers these to an app's own settings, so they would aim our runs at someone's real broker.
CELERY_ADDRESSES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
)
# The tests that bear on the versions of Celery, kombu, redis-py and openai.
VERSION_TESTS = (
    "tests/chaos/test_chaos.py::test_no_run_is_lost_hung_or_recorded_twice_whatever_breaks",
    "tests/workers/celery",
    "tests/orchestration/models/test_provider.py",
    "tests/orchestration/models/test_replies.py",
    "tests/orchestration/models/test_habits.py",
    "tests/test_dependencies.py::test_without_the_agents_extras_the_rest_works_and_each_use_names_its_extra",
)


def demo(args: list[str]) -> int:
    venvs.install_project(dev=False)
    if args == ["tenants"]:
        with servers.redis(programs.obtain_server() or sys.exit(f"dev: {NO_SERVER}.")) as url:
            return _python("examples.tenants", CELERY_BROKER_URL=url)
    if "--in-process" in args:
        return _python("examples.hotel", *args)
    if binary := programs.obtain_server():
        with servers.redis(binary) as url:
            return _python("examples.hotel", *args, CELERY_BROKER_URL=url)
    say(f"{NO_SERVER}, so the demo runs in one process.")
    return _python("examples.hotel", "--in-process", *args)


def setup(args: list[str]) -> int:
    venvs.install_project(dev=True)
    return 1 if programs.obtain_all(programs.SOURCES) else 0


def test(args: list[str]) -> int:
    setup([])
    _choose_server()
    return _python("pytest", *_parallel(args), *args)


def test_oldest(args: list[str]) -> int:
    venvs.install_oldest()
    _choose_server()
    # The report names each test that was skipped, with its reason.
    return _in_venv("python", "-m", "pytest", "-rsfE", *_parallel(args), *VERSION_TESTS, *args, venv=venvs.OLDEST_VENV)


def lint(args: list[str]) -> int:
    venvs.install_project(dev=True)
    if programs.obtain_all(LUA_CHECKERS):
        return 1
    # ruff finds files by their suffix, and dev has none.
    checks = ["ruff check . dev", "ruff format --check . dev", "mypy", "lint-imports"]
    checks.append("luacheck --quiet queues")
    checks.append("stylua --check queues")
    failed = [check for check in checks if _in_venv(*check.split())]
    if failed:
        say(f"failed: {'; '.join(failed)}")
    return 1 if failed else 0


def bench(args: list[str]) -> int:
    venvs.install_project(dev=True)
    _choose_server()
    return _python("benchmarks", *args)


def chaos(args: list[str]) -> int:
    venvs.install_project(dev=True)
    _choose_server()
    return _python("tests.chaos", *args)


def test_model(args: list[str]) -> int:
    venvs.install_project(dev=True)
    _choose_server()
    venvs.install_model_server()
    llama = programs.obtain("llama-server") or sys.exit("dev: could not find or install llama-server. Put it on PATH.")
    say(f"starting {MODEL} on two servers, and {EMBEDDING_MODEL}")
    with (
        servers.model(MODEL) as url,
        servers.llama(llama, MODEL) as llama_url,
        servers.llama(llama, EMBEDDING_MODEL, "--embeddings") as embeddings_url,
    ):
        return _python(
            "pytest",
            "tests/real_model",
            *args,
            ENSEMBLE_TEST_MODEL=MODEL,
            ENSEMBLE_TEST_MODEL_URL=url,
            ENSEMBLE_TEST_LLAMA_URL=llama_url,
            ENSEMBLE_TEST_EMBEDDINGS_URL=embeddings_url,
        )


def main(argv: list[str], usage: str) -> int:
    functions = (demo, test, test_oldest, lint, bench, chaos, test_model, setup)
    commands = {function.__name__.replace("_", "-"): function for function in functions}
    name, *args = argv or ["--help"]
    if name in ("-h", "--help", "help"):
        print(usage, end="")
        return 0
    if name not in commands:
        say(f"there is no command {name!r}. Choose from: {', '.join(commands)}.")
        return 2
    if args and name in ("lint", "setup"):
        say(f"{name} takes no arguments.")
        return 2
    os.chdir(ROOT)
    for variable in CELERY_ADDRESSES:
        os.environ.pop(variable, None)
    # Many container images set this. The tests start hundreds of processes, and each would compile the source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    processes.supervise()
    try:
        return commands[name](args)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _choose_server() -> None:
    # Left to themselves, the tests would take the first on PATH, however old.
    if not os.environ.get("ENSEMBLE_TEST_REDIS"):
        binary = programs.obtain_server() or sys.exit(f"dev: {NO_SERVER}. Put one on PATH.")
        os.environ["ENSEMBLE_TEST_REDIS"] = binary


def _parallel(args: list[str]) -> list[str]:
    return [] if {"--pdb", "--trace"} & set(args) else ["-n", "3"]


def _python(module: str, *args: str, **variables: str) -> int:
    return _in_venv("python", "-m", module, *args, **variables)


def _in_venv(program: str, *args: str, venv: Path = venvs.VENV, **variables: str) -> int:
    """Run a program from a virtual environment, or else from PATH or .tools."""
    folder = venv / "bin"
    path = os.pathsep.join([str(folder), *programs.search_path()])
    return processes.run(program, *args, env={**os.environ, "PATH": path, **variables})
