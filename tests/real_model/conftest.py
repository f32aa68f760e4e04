"""These tests need a real model server. `./dev test-model` starts one and sets the variable."""

import os

collect_ignore_glob = [] if os.environ.get("ENSEMBLE_TEST_MODEL_URL") else ["test_*.py"]
