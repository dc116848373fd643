from kernellab._files.tracebacks import is_users_file


def test_what_pip_put_into_a_folder_on_the_path_is_a_librarys(write, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write("tiles-1.dist-info/RECORD", "tiles/__init__.py,,\nsingle.py,,\n")
    verdicts = [is_users_file(str(write(n, ""))) for n in ("tiles/a.py", "single.py", "mine/a.py")]
    assert verdicts == [False, False, True]
