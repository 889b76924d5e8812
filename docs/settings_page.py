"""Print the settings page, generated from the settings' declarations.

python docs/settings_page.py > docs/settings.md
"""

import raenv
from raenv.core.system import iter_setting_rows

INTRODUCTION = """# Settings

Every interface, `compare` and the command line take these settings. `raenv list ID` prints those of
one id, and so does `help(env)`. A setting that has no effect given the others is an error."""
# Each id's section lists only the settings that differ from those of its base id.
BASE_IDS = {
    "LeoRachUe-v0": None,
    "LeoRach-v0": "LeoRachUe-v0",
    "LeoConstellation-v0": "LeoRachUe-v0",
    "CrowdedMimo-v0": None,
    "CrowdedMimoBs-v0": "CrowdedMimo-v0",
    "SharedChannel-v0": None,
    "LeoIotUe-v0": None,
    "LeoIot-v0": "LeoIotUe-v0",
}


def format_section(env_id, base):
    base_rows = set(iter_setting_rows(raenv.TASKS.load(base))) if base else set()
    rows = [row for row in iter_setting_rows(raenv.TASKS.load(env_id)) if row not in base_rows]
    lines = [f"| `{name}` | {' | '.join(cells)} |" for name, *cells in rows]
    base_note = f"It has the settings of `{base}`, and adds or changes these.\n\n" if base else ""
    header = "| Setting | Default | Range | Meaning |\n|---|---|---|---|\n"
    return f"## {env_id}\n\n{base_note}{header}" + "\n".join(lines)


if __name__ == "__main__":
    print("\n\n".join([INTRODUCTION, *(format_section(*pair) for pair in BASE_IDS.items())]))
