import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from harness import small
from hypothesis import given
from hypothesis import strategies as st

from ray_a3c import Config, ConfigError, make_env, train
from ray_a3c.config.files import config_text
from ray_a3c.runs.settings import read_settings

pytestmark = pytest.mark.quick

CLEAN = "env: CartPole-v1\nmode: a2c\nlr: 0.0001\ntotal_steps: 10000000\nclip_rewards: true\nenv_kwargs:\n  a: 0.001\n"
MEANT = Config(env="CartPole-v1", mode="a2c", lr=1e-4, total_steps=10**7, clip_rewards=True, env_kwargs={"a": 1e-3})


def read(content):
    Path("run.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Config(**read_settings("run.yaml"))


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \t\n", "\n\n")),
        CLEAN.replace("total_steps", "Total-Steps").replace("a2c", "A2C").replace("true", "YES").replace("lr", "LR"),
        *(CLEAN.replace("10000000", number) for number in ("1e7", "1.0E+7", "10_000_000", "'1e7'", "010000000")),
        CLEAN.replace("0.0001", "1e-4").replace("0.001", "1E-3"),
        CLEAN.replace("  a: 0.001", "  <<: {a: .001}"),
        f"---\n{CLEAN}...\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        json.dumps(yaml.safe_load(CLEAN), separators=",:"),
    ],
)
def test_files_as_people_save_them_give_the_clean_files_run(content):
    assert read(content) == MEANT


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "entropy_coeff: 1", "run.yaml, line 8: unknown setting 'entropy_coeff'. Did you mean 'entropy_coef'?"),
        (CLEAN + "lr: 1", "line 8: 'lr' is set twice"),
        (CLEAN + "LR: 1", "line 8: 'lr' is set twice"),
        (CLEAN + "  a: 1", "line 8: 'a' is set twice"),
        ('{"env": "a", "env": "b"}', "'env' is set twice"),
        (CLEAN + "gamma: 0,99", "line 8: gamma should be written with a decimal point"),
        (CLEAN + "report_steps: 1,000", "no separators"),
        (CLEAN + "report_steps: 1.000", "no separators"),
        (CLEAN + "report_steps: 1e999999999", "report_steps"),
        (CLEAN + "workers: yes", "workers should be a number"),
        (CLEAN + "max_seconds: 1:30", "max_seconds should be a valid number"),
        (CLEAN + "\tseed: 1", "line 8: YAML allows no tab"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []", "is not allowed"),
        (CLEAN + "---\nseed: 1", "expected a single document"),
        (
            (CLEAN + "run_dir: café").encode("cp1252"),
            "run.yaml, line 8: 0xe9 is not text. Save the file as plain UTF-8",
        ),
        (("# café\n" + CLEAN).encode("cp1252"), "line 1: 0xe9 is not text"),
        *((CLEAN.encode(encoding), "line 1: 0x00 is not text") for encoding in ("utf-16-be", "utf-16-le", "utf-32")),
        ("# " + "é" * 50 + "\n" + CLEAN + "\x1a", "line 9: 0x1a is not text"),
        (CLEAN.replace(" ", "\u00a0"), "line 1: YAML allows no no-break space"),
        (CLEAN + "\u00a0\u00a0b: 1", "line 8: YAML allows no no-break space"),
        (CLEAN + "  b: 1\u00a0", "line 8: YAML allows no no-break space"),
        (b"\x00\x01\x02\x03", "run.yaml"),
        (f"```yaml\n{CLEAN}```", "line 1: remove the ``` lines"),
        ('{\n  // mine\n  "env": "a"\n}', "line 2: a comment starts with #"),
        ("", "should hold settings"),
        ("- env", "should hold settings"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("a: " + "[" * 100_000, "more than 20 levels"),
        (DEEP_ALIASES, "more than 20 levels"),
        (BOMB, "more than 20000 values"),
        ("a: &a [*a]", "inside itself"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_other_files_get_a_message_that_names_the_cause(content, message):
    with pytest.raises(ConfigError) as error:
        read(content)
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["007", "1e3", "no", "2026-01-01", "1.10"])
def test_a_folders_name_stays_text(name):
    assert read(f"{CLEAN}run_dir: {name}").run_dir == name


def test_json_escapes_are_characters():
    assert read(json.dumps({"env": "E", "env_kwargs": {"😀": "é😀"}})).env_kwargs == {"😀": "é😀"}


@given(st.text() | st.from_regex(r"[-+]?[0-9_.eE]{1,5}|n[uo][ln][le]|N[oO]|on|~", fullmatch=True), st.floats(0, 1))
def test_saved_settings_read_back_as_they_were(text, number):
    config = Config(env="E", env_kwargs={text: [text, number], "map": {1: None}}, gamma=number)
    assert read(config_text(config)) == config


def test_arguments_that_a_file_cannot_hold_must_be_passed_again():
    class Ending(str):
        pass

    train(small(env_kwargs={"ending": Ending("both"), "length": np.int64(2)}))
    with pytest.raises(ConfigError, match="Pass env_kwargs="):
        make_env("run")
    assert make_env("run", env_kwargs={"ending": "both"}).length == 2


def test_python_takes_numpy_numbers_and_paths():
    config = Config(env="E", seed=np.int64(3), lr=np.float32(0.5), total_steps=1e6, run_dir=Path("a"))
    assert (config.seed, config.lr, config.total_steps, config.run_dir) == (3, 0.5, 10**6, "a")


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("n_steps", "rollout_length"),
        ("n_timesteps", "total_steps"),
        ("n_envs", "total_envs"),
        ("num_workers", "workers"),
    ],
)
def test_another_librarys_key_is_pointed_to_the_setting_with_its_meaning(key, meant):
    with pytest.raises(ConfigError, match=f"unknown setting '{key}'. Did you mean '{meant}'"):
        Config(env="CartPole-v1", **{key: 8})
