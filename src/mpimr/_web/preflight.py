"""Plans a job before it is queued, so that a fault shows on its form and not after a wait.

`mpimr run --explain` does it, in a process of its own, since it opens the inputs.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from mpimr._launch.join import child_environment
from mpimr._web.config import Config
from mpimr._web.folder import Folder
from mpimr._web.job_catalog import Field
from mpimr._web.submission import Submission

TIME_LIMIT = 10  # seconds; a job that takes longer to plan is queued unchecked
_OF_RANKS = "--map-ranks=", "--reduce-ranks="  # the plan is made on one rank


def find_fault(submission: Submission, config: Config) -> str | None:
    """The error with which the job would fail at once. A traceback is left for the job's page."""
    command = [sys.executable, "-m", "mpimr", "run", "--explain", "--output", submission.output]
    command += [f"--memory-per-rank={config.memory_per_rank}"] * bool(config.memory_per_rank)
    command += [word for word in submission.arguments if not word.startswith(_OF_RANKS)]
    with tempfile.TemporaryDirectory(prefix="plan-", dir=config.state_dir) as parent:
        (folder := Folder(Path(parent, "run"))).prepare(submission.links)
        try:
            done = subprocess.run(
                command,
                cwd=folder.path,
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            return None
    message = folder.as_typed(done.stderr.partition("mpimr: error: ")[2].strip())
    return message if message and "\n" not in message else None


def field_at_fault(message: str, fields: Sequence[Field], form: Mapping[str, str]) -> str:
    """The key of the first filled field that a message names, or else of the inputs.

    A message may also name an empty field, but only as advice, unless the job needs it.
    """
    for field in fields:
        if re.search(rf"(needs|takes one of) {field.option.flag}(?![\w-])", message):
            return field.key
    filled = [field for field in fields if form.get(field.key)]
    for field in filled:
        if field.takes_file and message.startswith(f"{form[field.key].strip()}:"):
            return field.key
    keys = {field.option.flag[2:]: field.key for field in filled}
    words = re.findall(r"--([\w-]+)", message) + message.replace("`", "").split()
    return next((keys[word] for word in words if word in keys), "inputs")
