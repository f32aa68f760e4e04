import subprocess
import sys

from tests.support.workers import ROOT


def test_users_code_passes_strict_mypy():
    """pyproject.toml makes it strict. A needless ignore is then an error, so each proves that a mistake is caught."""
    files = ["tests/apps/world/typed.py", "examples/customer_report.py", "examples/refund_agent.py"]
    command = [sys.executable, "-m", "mypy", "--explicit-package-bases", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
