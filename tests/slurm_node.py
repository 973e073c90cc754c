"""A real Slurm of one node: `python slurm_node.py COMMAND...` runs a command beside it.

It must run in namespaces of its own, which have loopback alone and end its daemons.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = 8


def settings(home):
    files = {
        f"{daemon}{kind}File": home / f"{daemon}.{kind}"
        for daemon in ("Slurmctld", "Slurmd")
        for kind in ("Pid", "Log")
    }
    return files | {
        "ClusterName": "tests",
        "SlurmUser": "root",
        "SlurmctldHost": "localhost(127.0.0.1)",
        # A task that is queued again waits until its credential has expired.
        "AuthInfo": f"socket={home}/munge.socket,cred_expire=10",
        "StateSaveLocation": home,
        "SlurmdSpoolDir": home,
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=2,batch_sched_delay=1",
        "KillWait": 3,
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "NodeName": f"localhost NodeAddr=127.0.0.1 CPUs={CORES} RealMemory=64000",
        "PartitionName": "all Nodes=ALL Default=YES",
    }


def start(home):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This needs a network namespace with loopback alone.")
    socket.sethostname("localhost")
    home.chmod(0o755)
    config = home / "slurm.conf"
    config.write_text("".join(f"{key}={value}\n" for key, value in settings(home).items()))
    os.environ["SLURM_CONF"] = str(config)
    munge = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    for command in (
        ["ip", "address", "add", "127.0.0.2/8", "dev", "lo"],  # or Slurm resolves no address
        ["mungekey", f"--keyfile={home}/munge.key"],
        ["munged", "--force", f"--socket={home}/munge.socket", *munge],
        ["slurmctld"],
        ["slurmd"],
    ):
        subprocess.run(command, check=True, capture_output=True)
    for _ in range(300):
        if b"idle\n" in subprocess.run(["sinfo", "--format=%T"], capture_output=True).stdout:
            return
        time.sleep(0.2)
    sys.exit("Slurm has not started:\n" + "".join(map(Path.read_text, home.glob("*.Log"))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        start(Path(folder))
        sys.exit(subprocess.run(sys.argv[1:]).returncode)
