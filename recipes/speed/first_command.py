"""What compiling costs a new user, against what any use of lhotse costs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from recipes.common.report import table
from recipes.speed.timing import cpu_seconds

_ROUNDS = 3
_COMMAND = "from lhotse_enh.cli import main; main()"
_LEGEND = f"""\
CPU time of a whole process, the median of {_ROUNDS}. The command is `lhotse-enh extract` on the example recording,
first with no compiled kernels and then again."""


def report(recording: Path, work: Path) -> list[str]:
    def seconds(cache: str, *arguments: str) -> float:
        settings = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-c", *arguments]
        return cpu_seconds(lambda: subprocess.run(command, env=settings, check=True, capture_output=True))

    rounds = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            commands = [(_COMMAND, "extract", str(recording), f"{folder}/{name}") for name in ("first", "second")]
            rounds.append([seconds(folder, *each) for each in (("import lhotse",), *commands)])
    times = [median(column) for column in zip(*rounds, strict=True)]
    names = "`import lhotse`", "The first command", "The second"
    rows = [(name, time, time / times[0]) for name, time in zip(names, times, strict=True)]
    return ["## The first command", _LEGEND, table(["", "Seconds", "Times `import lhotse`"], rows)]
