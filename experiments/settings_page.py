"""Write docs/settings.md from `Config` and the presets. A test fails while that page is out of date."""

import json
from pathlib import Path

from ray_a3c import Config
from ray_a3c.config.presets import with_preset
from ray_a3c.config.settings import FIXED, LIVE, given, settings_with

PAGE = Path(__file__).parent.parent / "docs/settings.md"
PRESETS = ("classic", "continuous", "atari", "games", "teams", "paper")
INTRODUCTION = """\
# Settings

Generated from `Config` by `python experiments/settings_page.py`. A key is at once a `Config` field, a YAML key,
a `--flag-with-dashes` (mappings and lists as JSON) and a Tune parameter. From weakest to strongest: the
default, the preset, `--config FILE`, flags. A resume cannot change the keys marked †, and
[`trainer.set`](steering.md#a-curriculum) can change those marked ‡ during a run.
[Config files](config-files.md) has the rules for files.
"""


def page() -> str:
    lines = [INTRODUCTION, "| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in Config.model_fields.items():
        default = "" if field.is_required() else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
        mark = " †" * (key in settings_with(FIXED)) + " ‡" * (key in settings_with(LIVE))
        lines.append(f"| `{key}`{mark} | {default.replace(chr(34), '')} | {field.description} |")

    presets = [given(with_preset(Config(env="-"), name)) for name in PRESETS]
    lines += ["", "## Presets", ""]
    lines += ["Atari games get `atari`, envs with a `Box` among their actions `continuous`, and the rest `classic`."]
    lines += ["[Several agents](multi-agent.md#presets) get `games` or `teams`."]
    lines += ["With more than four `Box` actions, `continuous` gives [less noise](learning.md#presets)."]
    lines += ["A blank is the default above. A release may retune a preset. A run's `config.yaml` holds every value,"]
    lines += ["so a resume keeps those that it began with."]
    lines += ["", f"| Key | {' | '.join(PRESETS)} |", "|---" * (1 + len(PRESETS)) + "|"]
    for key in Config.model_fields:
        if key not in ("env", "preset") and any(key in preset for preset in presets):
            values = [json.dumps(preset[key]).strip('"') if key in preset else "" for preset in presets]
            lines.append(f"| `{key}` | {' | '.join(values)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
