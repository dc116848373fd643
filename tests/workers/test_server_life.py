"""When a fork server starts, is shared, is replaced and ends. These servers import no torch."""

import fcntl
import os
import pty
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

import kernellab as kl
from kernellab._api import doctor
from kernellab._workers import forkserver, server_folder, server_processes
from kernellab._workers.process import WorkerProcess
from kernellab._workers.server_processes import running_servers, stop_servers

WITHOUT_TORCH = """
    import sys, types

    def preload(kind):
        import library

    for name, members in {
        "kernellab._workers.preload": {"preload": preload},
        "kernellab._jobs.runner": {"JobRunner": lambda announce: None},
    }.items():
        vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)
    """
CLIENT = """
import os, sys, psutil
from kernellab._workers.process import WorkerProcess
{before}
worker = WorkerProcess("cpu")
print(psutil.Process(worker.pid).ppid(), worker.pid, flush=True)
{after}
"""


@pytest.fixture(autouse=True)
def sockets(write, tmp_path, monkeypatch):
    """The folder of this test's own servers. Its path is too long for a socket."""
    write("site/sitecustomize.py", WITHOUT_TORCH)
    write("site/library.py", "")
    (runtime := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delenv("KERNELLAB_SERVER", raising=False)
    monkeypatch.setattr(forkserver, "_servers", {})
    yield runtime / "kernellab"
    forkserver.close_fork_servers()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    stop_servers()


def command():
    """Does as a command does, in this process. Gives the server that it had."""
    worker = WorkerProcess("cpu")
    server = psutil.Process(worker.pid).parent()
    worker.close()
    forkserver._servers.pop("cpu").close()
    return server


def client(before="", after="", **options):
    code = CLIENT.format(before=before, after=after)
    options = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE, **options}
    return subprocess.Popen([sys.executable, "-c", code], **options)


def server_of(process):
    printed = process.communicate(timeout=60)[0]
    assert process.returncode == 0
    return psutil.Process(int(printed.split()[0]))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_ends(process):
    wait_until(lambda: not is_alive(process))


def test_first_commands_that_race_get_one_server_and_later_ones_get_it_too(write, monkeypatch):
    servers = {server_of(each) for each in [client() for _ in range(4)]}
    monkeypatch.chdir(write("elsewhere/mine.py", "").parent)
    monkeypatch.setenv("UNRELATED", "1")
    same_python = "sys.executable = sys.executable.replace('/bin/', '/bin/./')"
    assert servers == {server_of(client(before=same_python))}
    assert [server.pid for server in running_servers()] == [servers.pop().pid]


def test_it_holds_no_pipe_terminal_folder_or_port(sockets):
    screen, terminal = pty.openpty()
    reader, writer = os.pipe()
    server = server_of(client(stdin=terminal, stderr=terminal, pass_fds=[writer]))
    for descriptor in (screen, terminal, writer):
        os.close(descriptor)
    held = [os.readlink(f"/proc/{server.pid}/fd/{n}") for n in range(3)]
    with open(reader, "rb", buffering=0) as pipe:
        os.set_blocking(reader, False)
        assert pipe.read() == b""
    assert [name for name in held if not name.startswith(("/dev/null", "/memfd"))] == []
    assert (server.cwd(), os.getsid(server.pid)) == ("/", server.pid)
    assert [path.stat().st_mode & 0o777 for path in (sockets, *sockets.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize(
    "change",
    [
        "os.environ['CUDA_VISIBLE_DEVICES'] = '7'",
        "os.environ['TRITON_DEBUG'] = '1'",
        "os.nice(1)",
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))",
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
        "os.mkdir('site/library-2.0.dist-info')",
        "sys.version += ' rebuilt'",
    ],
)
def test_what_a_worker_cannot_take_on_gets_another_server(change):
    if "affinity" in change and len(os.sched_getaffinity(0)) == 1:
        pytest.skip("needs two cores")
    usual = server_of(client())
    same = "[getattr(p, name)() for name in ('nice', 'cpu_affinity')] + [p.rlimit(7)]"
    after = f"a, b = ({same} for p in map(psutil.Process, (None, worker.pid))); assert a == b"
    assert server_of(client(before=change, after=after)) != usual


def test_a_relative_path_in_a_variable_is_another_in_each_folder(write, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    write("lib/file", "")
    here = command()
    monkeypatch.chdir(write("other/lib/file", "").parents[1])
    assert command() != here


def test_an_edit_to_what_it_imported_gets_a_new_server_and_spares_running_commands(write):
    running = client(after="sys.stdin.read(); assert worker.reap() == -9")
    old = psutil.Process(int(running.stdout.readline().split()[0]))
    write("site/library.py", "EDITED = True")
    new = server_of(client())
    assert (new != old, is_alive(old), server_of(client())) == (True, True, new)
    running.communicate(timeout=60)
    assert running.returncode == 0
    assert_ends(old)


def test_an_edit_while_it_imports_counts_too(write):
    write("site/library.py", "import time; time.sleep(0.02); open(__file__, 'a').write(' ')")
    assert command() != command()


def test_a_users_module_of_a_librarys_name_never_enters_it(write, monkeypatch):
    write("site/library.py", "try: import optional\nexcept ImportError: pass")
    monkeypatch.chdir(write("mine/optional.py", "raise SystemExit('kept')").parent)
    assert is_alive(server_of(client()))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("is_attached", [False, True])
def test_a_dead_or_suspended_server_is_replaced_without_a_word(fate, is_attached, sockets, capfd):
    old = command()
    if is_attached:
        WorkerProcess("cpu").close()
    old.send_signal(fate)
    new = command()
    assert (new != old, is_alive(old), capfd.readouterr().err) == (True, False, "")
    assert [path.suffix for path in sockets.iterdir()] == [f".{new.pid}"]


def test_a_server_that_sleeps_on_a_request_is_replaced(write, monkeypatch):
    hang = "os.path.exists(flag) and (os.remove(flag), time.sleep(300))"
    hook = f"flag = os.path.abspath('hang'); os.register_at_fork(before=lambda: {hang})"
    write("site/library.py", f"import os, time; {hook}")
    old = command()
    write("hang", "")
    monkeypatch.setattr(server_processes, "ANSWER_SECONDS", 0.3)
    assert (command() != old, is_alive(old)) == (True, False)


def test_a_server_that_is_slow_to_import_is_waited_for(write, monkeypatch):
    write("site/library.py", "import time; time.sleep(1)")
    monkeypatch.setattr(server_processes, "ANSWER_SECONDS", 0.3)
    assert is_alive(command())


def test_a_server_that_cannot_import_says_why_and_starts_once(write, tmp_path):
    write("site/library.py", "open('starts', 'a').write('x'); import missing_library")
    with pytest.raises(kl.UsageError, match=r"(?s)kernellab doctor.*missing_library"):
        command()
    assert (tmp_path / "starts").read_text() == "x"


def test_code_that_kills_each_server_is_not_run_for_ever(write):
    kills = "lambda announce: (os.kill(os.getppid(), 9), time.sleep(300))"
    stub = WITHOUT_TORCH.replace("lambda announce: None", kills).replace("sys, ", "os, sys, time, ")
    write("site/sitecustomize.py", stub)
    with pytest.raises(kl.UsageError, match="killed each time"):
        kl.check("add", "torch", device="cpu")


def test_a_killed_client_loses_its_workers_though_its_own_fork_lives_on():
    killed = client(after="os.fork(); print(flush=True); sys.stdin.read()")
    server, worker = (psutil.Process(int(pid)) for pid in killed.stdout.readline().split())
    assert killed.stdout.read(2) == b"\n\n"
    other = client(after="sys.stdin.read()")
    others = psutil.Process(int(other.stdout.readline().split()[1]))
    killed.kill()
    assert_ends(worker)
    assert (is_alive(server), is_alive(others)) == (True, True)
    for each in (killed, other):
        each.communicate(timeout=60)


def test_it_ends_when_idle_but_not_under_a_program(monkeypatch, sockets):
    monkeypatch.setattr(forkserver, "IDLE_SECONDS", 0.05)
    worker = WorkerProcess("cpu")
    server = psutil.Process(worker.pid).parent()
    worker.close()
    time.sleep(0.6)
    assert (len(list(sockets.iterdir())), command()) == (1, server)
    assert_ends(server)
    assert list(sockets.iterdir()) == []


def test_the_server_that_was_used_longest_ago_makes_room(monkeypatch):
    def under(value):
        monkeypatch.setenv("TRITON_SETTING", value)
        return command()

    monkeypatch.setattr(server_folder, "MOST_SERVERS", 2)
    first, second, _, third = map(under, "abac")
    assert_ends(second)
    assert {server.pid for server in running_servers()} == {first.pid, third.pid}


@pytest.mark.parametrize("is_suspended", [False, True])
def test_doctor_shows_it_and_stop_ends_it(is_suspended, cli, sockets):
    server = command()
    assert f"process {server.pid} (cpu, " in doctor._fork_server()
    if is_suspended:
        server.suspend()
        wait_until(lambda: server.status() == psutil.STATUS_STOPPED)
    assert (cli("stop").stdout, is_alive(server)) == ("Stopped 1 fork server.\n", False)
    assert (cli("stop").stdout, list(sockets.iterdir())) == ("No fork server is running.\n", [])


def test_stop_lets_a_running_worker_finish(cli):
    worker = WorkerProcess("cpu")
    server = psutil.Process(worker.pid).parent()
    assert "in use" in cli("stop").stdout
    assert is_alive(psutil.Process(worker.pid))
    worker.close()
    assert_ends(server)


def test_stop_spares_a_process_that_has_a_dead_servers_number(cli, sockets):
    sockets.mkdir(0o700)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (sockets / f"0123.{other.pid}").touch()
        assert (cli("stop").stdout, other.poll()) == ("No fork server is running.\n", None)


@pytest.mark.parametrize("variable", ["KERNELLAB_SERVER", "CUDA_INJECTION64_PATH"])
def test_switched_off_or_under_a_profiler_it_ends_with_its_command(variable, sockets, monkeypatch):
    monkeypatch.setenv(variable, "0")
    assert (is_alive(command()), sockets.exists()) == (False, False)
    killed = client(after="sys.stdin.read()")
    processes = [psutil.Process(int(pid)) for pid in killed.stdout.readline().split()]
    killed.kill()
    killed.communicate()
    for process in processes:
        assert_ends(process)


@pytest.mark.parametrize("flaw", ["open to others", "a link", "another's", "locked"])
def test_a_folder_that_cannot_be_trusted_is_not_used(flaw, sockets, tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "target" if flaw == "a link" else sockets).mkdir(0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    with monkeypatch.context() as patch:
        if flaw == "open to others":
            folder.chmod(0o755)
        elif flaw == "a link":
            sockets.symlink_to(folder)
        elif flaw == "another's":
            patch.setattr(server_folder, "folder_path", lambda: sockets)
            patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        else:
            patch.setattr(server_folder, "LOCK_SECONDS", 0.05)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        assert (is_alive(command()), list(folder.iterdir())) == (False, [])
    assert f"cannot be kept in {sockets}" in capsys.readouterr().err
    os.close(descriptor)
    sockets.unlink() if flaw == "a link" else sockets.rmdir()


def test_each_end_refuses_a_peer_of_another_user(write, sockets, monkeypatch):
    write("site/library.py", "import os; os.geteuid = lambda: os.getuid() + 1")
    server = command()
    [path] = sockets.iterdir()
    monkeypatch.chdir(sockets)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(30)
        connection.connect(path.name)
        assert (connection.recv(1), is_alive(server), path.exists()) == (b"", True, True)
    with server_folder.ServerFolder() as folder, monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert folder.connect(path.stem) is None
    assert_ends(server)


def test_commands_leave_nothing_in_it():
    def held():
        wait_until(lambda: not server.children() and len(os.listdir(f"/proc/{server.pid}/fd")) <= 4)
        return server.memory_info().rss

    server = [command() for _ in range(5)][-1]
    before = held()
    assert {command() for _ in range(60)} == {server}
    assert held() - before < 256 << 10
