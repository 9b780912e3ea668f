"""Prints docs/configuration.md from the config's types: python docs/write_configuration.py > docs/configuration.md"""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase

from pydantic_core import to_jsonable_python

from introfactor.config import KGConfig, LMConfig
from introfactor.config.section import Section
from introfactor.runs.changes import MAY_CHANGE

INTRODUCTION = """\
# Configuration

`CONFIG` is a YAML file or the name of a recipe in [configs/](../configs). `key=value` overrides it, `key=null` unsets a
setting, and a list is written `[1,2]`. An unknown key or an impossible value is refused before any rank starts.

```sh
introfactor train my.yaml model.dim=512 train.keep_steps=[1000,2000]
```

A value takes its setting's type, so `007` or `no` can name a folder. Relative paths start from the working directory.
A config file is UTF-8, and at most 256 KiB. A run writes all its settings to `config.yaml`.

The defaults below are those of a file that does not name the key; recipes set their own. The last column marks the
settings that may change when a run [resumes](checkpoints.md#resuming).

<!-- Written by docs/write_configuration.py from the types in introfactor/config. -->"""


def rows(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        key, kind = prefix + name, field.annotation
        if isinstance(kind, type) and issubclass(kind, Section):
            yield from rows(kind, f"{key}.")
        elif key != "task":
            unset = field.is_required() or field.default_factory or field.default is None
            default = "" if unset else f"`{json.dumps(to_jsonable_python(field.default)).strip(chr(34))}`"
            may_change = any(fnmatchcase(each, pattern) for pattern in MAY_CHANGE for each in (key, f"{key}.x"))
            meaning = " ".join((field.description or "").split()).replace("|", "\\|")
            yield f"| `{key}` | {default} | {meaning} | {'yes' * may_change} |"


def page() -> str:
    kg, lm = list(rows(KGConfig)), list(rows(LMConfig))
    tables = {
        "Both tasks": [row for row in kg if row in lm],
        "`task: kg`": [row for row in kg if row not in lm],
        "`task: lm`": [row for row in lm if row not in kg],
    }
    header = "| key | default | meaning | may change |\n|---|---|---|---|\n"
    return "\n\n".join(
        [INTRODUCTION, *(f"## {title}\n\n{header}" + "\n".join(lines) for title, lines in tables.items())]
    )


if __name__ == "__main__":
    print(page())
