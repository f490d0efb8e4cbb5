"""A real Slurm of three nodes, in a network namespace of its own. It needs root."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.network import namespace
from harness import until
from mpimr._launch.mpirun import PERMISSIONS

NODES = ("n1", "n2", "n3")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
TmpFS={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
KillWait=5
NodeName=n[1-3] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17003] CPUs=4 RealMemory=2000
PartitionName=main Nodes=n[1-3] Default=YES State=UP
"""


class Slurm:
    def __init__(self, home, network):
        self.enter = ["nsenter", f"--net=/run/netns/{network}"]  # `ip netns exec` hides cgroups
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"])
        self.environment = os.environ | PERMISSIONS
        self.environment |= {"SLURM_CONF": f"{home}/slurm.conf", "PATH": path}

    def run(self, *words, status=0, **variables):
        """Runs a command on the login node, and returns what it printed."""
        done = subprocess.run(
            [*self.enter, *map(str, words)],
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return (done.stderr if status else done.stdout).strip()

    def show(self, job):
        words = self.run("scontrol", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def finish(self, job, state="COMPLETED"):
        """Waits for a job's end, and returns its log."""
        until(lambda: not self.run("squeue", "--noheader", "--jobs", job), 90)
        facts = self.show(job)
        log = "".join(path.read_text() for path in sorted(Path().glob(f"slurm-{job}[._]*")))
        assert facts["JobState"] == state, log
        return log


@contextmanager
def slurm_cluster():
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp"))
        os.chmod(home, 0o755)
        for folder in ("state", *NODES):
            Path(home, folder).mkdir()
        host = socket.gethostname().partition(".")[0]
        Path(home, "slurm.conf").write_text(CONFIGURATION.format(home=home, host=host))
        stack.enter_context(namespace(network := f"mpimr-{os.getpid()}-slurm"))
        slurm = Slurm(home, network)
        # Neither Slurm's resolver nor Open MPI works on a machine that has only a loopback.
        slurm.run("ip", "link", "add", "eth0", "up", "type", "veth", "peer", "eth1")
        slurm.run("ip", "link", "set", "eth1", "up")
        slurm.run("ip", "address", "add", "10.77.1.1/24", "dev", "eth0")

        slurm.run("mungekey", "--create", "--keyfile", f"{home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        slurm.run("munged", f"--socket={home}/munge.sock", *files)
        slurm.run("slurmctld")
        for node in NODES:
            slurm.run("slurmd", "-N", node)
        until(lambda: slurm.run("sinfo", "--noheader", "--format=%D %t") == "3 idle", 30)
        yield slurm  # the daemons end with their namespace
