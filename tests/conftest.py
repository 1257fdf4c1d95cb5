"""Guards that keep Ray on this host, and the Ray that most tests share."""

import atexit
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# With this file in HOME, Ray does not ask cloud metadata addresses where it runs.
_home = Path(tempfile.mkdtemp(prefix="a3c-"))
(_home / "ray_bootstrap_config.yaml").write_text("{}\n")
(_home / ".ray").mkdir(mode=0o700)
(_home / ".ray/auth_token").touch(mode=0o600)
(_home / ".ray/auth_token").write_text(secrets.token_hex(32))  # `ray start` makes none by itself
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.update(
    HOME=str(_home),
    RAY_TMPDIR=str(_home),  # or `ray start` would leave its address for the user's next `ray.init` to wait on
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
)
os.environ.pop("RAY_ADDRESS", None)

pytest.register_assert_rewrite("harness", "exporting")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Tests on the shared Ray come last, so that it starts once, and no other test ends it or runs on it."""
    items.sort(key=lambda item: "shared_ray" in item.fixturenames)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()  # its service is a process of its own, and remembers the folder


@pytest.fixture
def shared_ray():
    """A user's own Ray, kept between tests. Its CPUs and its GPU are only logical ones."""
    import ray

    from ray_a3c.runtime.cluster.ray_private import without_idle_servers

    if not ray.is_initialized():
        with without_idle_servers():
            ray.init(address="local", num_cpus=6, num_gpus=1, include_dashboard=False, log_to_driver=False)
    return ray


@pytest.fixture
def no_ray():
    import ray

    ray.shutdown()
    yield ray
    ray.shutdown()
