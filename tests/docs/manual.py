"""Reads a page of the manual as blocks, and runs them in order in one shell, in an empty folder.

Every block is fenced, and its language says what is done with it:

    sh        Commands, which must succeed.
    console   The same, each after `$ ` and with all that it prints. `...` stands for any text.
    pycon     A session of Python, which doctest runs in a new interpreter.
    python    A script, which must succeed.
    any       A file, if the first line is `# NAME`, or `# NAME, continued` to add to one.

A block inside an HTML comment is run but not seen. $CLONE is the top of the clone. A comment on the
line above a block says more about it:

    <!-- status 1 -->         Its last command ends with this status.
    <!-- on hosts -->         It runs on the first of three hosts, 10.77.0.1 to 10.77.0.3.
    <!-- serves -->           Its one command goes on until the next such block, or the page's end.
    <!-- not run: REASON -->  No test can run it.

A page that uses Slurm gets a new test cluster, and a block waits for the jobs that it submits.
"""

import doctest
import os
import re
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import join, quote

from bench.network import network
from harness import ROOT, finish
from mpimr._launch.mpirun import PERMISSIONS
from slurm_cluster import slurm_cluster

TIMEOUT = 240
FENCE = re.compile(r"(?m)^(?:<!-- (.*) -->\n)?( *)```(\w*)\n((?s:.*?))^\2```$")
UNFENCED = re.compile(r"(?m)(?<=\n\n)(?: {4}|\t)|^[ >]*(?:```|~~~)|<pre")
REMARK = re.compile(r"|status \d+|on hosts|serves|not run: .+")
FILE = re.compile(r"# (\S+\.\w+)(, continued)?\n")
COMMAND = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*\n)")
USES_SLURM = re.compile(r"\b(mpimr submit|sbatch|srun)\b|--slurm")

# What differs between runs: progress lines, times, rates, and the bytes shuffled or written.
SIZE = r"[\d.]+ (?:B|.iB)"
VARYING = re.compile(
    rf"(?m)^\S+: \d+:\d\d .*\n|\b\d+\.\d\d s\b|{SIZE}/s|shuffled {SIZE}|(: wrote \S+) \({SIZE}\)"
)
PRELUDE = """
set -e -o pipefail
stop_serving() { [ -z "$server" ] || { kill $server; wait $server; }; }
trap stop_serving EXIT
serve() {  # returns once the server has printed something
  stop_serving
  eval "exec $1" & server=$!
  until [ -s /dev/stdout ]; do kill -0 $server; sleep 0.1; done
}
wait_for_slurm() {
  while [ "$(squeue --noheader)" ]; do sleep 0.2; done
  if squeue --noheader --states=all --format=%T | grep -v COMPLETED; then cat slurm-*; false; fi
}
"""


@dataclass(frozen=True)
class Step:
    command: str
    shown: str | None = None  # what the page says that it prints


@dataclass(frozen=True)
class Block:
    line: int
    remark: str
    language: str
    text: str

    @property
    def is_run(self):
        return not self.remark.startswith("not run")

    @property
    def file(self):
        return (match := FILE.match(self.text)) and Path(match[1])

    def steps(self):
        text = quote(self.text)
        if self.file:
            into = ">>" if FILE.match(self.text)[2] else ">"
            return [Step(f"mkdir -p {self.file.parent}; printf %s {text} {into} {self.file}")]
        if self.language == "console":
            before, *parts = COMMAND.split(self.text)
            assert parts and not before, f"line {self.line}: a console block starts with `$ `"
            return [*map(Step, parts[::2], parts[1::2])]
        commands = {
            "sh": self.text,
            "python": f"python -c {text}",
            "pycon": f"python -m doctest -o ELLIPSIS /dev/stdin <<< {text}",
        }
        assert self.language in commands, f"line {self.line}: a block is neither run nor declared"
        return [Step(commands[self.language])]


def blocks_of(page):
    """Fails on a block that would be passed over with no declaration."""
    prose = FENCE.sub(lambda match: "." + "\n." * match[0].count("\n"), page)
    stray = UNFENCED.search(prose)
    assert not stray, f"line {_line(stray)}: a block needs a fence and a language"
    blocks = [
        Block(_line(match), match[1] or "", match[3], textwrap.dedent(match[4]))
        for match in FENCE.finditer(page)
    ]
    later = ""
    for block in reversed(blocks):
        assert REMARK.fullmatch(block.remark), f"line {block.line}: unknown remark"
        if block.is_run and block.steps():
            assert not block.file or block.file.stem in later, f"line {block.line}: an unused file"
            later += FILE.sub("", block.text, count=1)
    return blocks


def _line(match):
    return match.string.count("\n", 0, match.start()) + 1


def run(page, folder):
    """Runs a page in `folder`/work, and keeps what each step prints in `folder`."""
    blocks = [block for block in blocks_of(page) if block.is_run]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | PERMISSIONS | {"PATH": path, "CLONE": str(ROOT)}
    (folder / "work").mkdir()
    with ExitStack() as stack:
        login, host, steps = [], [], {}
        if any(USES_SLURM.search(block.text) for block in blocks):
            slurm = stack.enter_context(slurm_cluster())
            login, environment = slurm.enter, environment | slurm.environment
        if any(block.remark == "on hosts" for block in blocks):
            host = stack.enter_context(network()).enter
        for block in blocks:
            for number, step in enumerate(_as_remarked(block, host)):
                steps[folder / f"line-{block.line}.{number}"] = step
        # `set -e` alone would pass over a failure before &&.
        script = [
            f"{{ {s.command}\n}} &> {quote(str(log))}; [ $? = 0 ]" for log, s in steps.items()
        ]
        shell = subprocess.Popen(
            [*login, "bash", "-c", "\n".join([PRELUDE, *script])],
            cwd=folder / "work",
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        done = finish(shell, status=None, timeout=TIMEOUT)

    logs = [log for log in steps if log.exists()]
    wrong = [log for log in logs if not _agrees(steps[log].shown, log.read_text())]
    wrong += logs[-1:] if done.returncode else []
    report = "".join(_describe(steps[log], log) for log in dict.fromkeys(wrong))
    assert not wrong and not done.returncode, f"status {done.returncode}\n{done.stderr}{report}"


def _as_remarked(block, host):
    steps = block.steps()
    last = steps[-1].command
    match block.remark.split():
        case ["status", status]:
            checked = f"status=0; {{ {last}\n}} || status=$?; [ $status = {status} ]"
            steps[-1] = replace(steps[-1], command=checked)
        case ["serves"]:
            steps[-1] = replace(steps[-1], command=f"serve {quote(last)}")
        case ["on", "hosts"]:
            steps = [replace(s, command=join([*host, "bash", "-ec", s.command])) for s in steps]
    return steps + [Step("wait_for_slurm")] * bool(USES_SLURM.search(block.text))


def _agrees(shown, printed):
    if shown is None:
        return True
    shown, printed = (VARYING.sub(r"\1", text) for text in (shown, printed))
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def _describe(step, log):
    shown = "" if step.shown is None else f"--- the page shows\n{step.shown}"
    return f"=== {log.stem}: {step.command.rstrip()}\n{shown}--- it printed\n{log.read_text()}"
