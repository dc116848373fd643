import _thread
import threading
import time

from kernellab._runtimes.threads import call_and_join


def test_a_thread_that_the_call_starts_is_waited_for():
    done = []

    def call():
        threading.Thread(target=lambda: (time.sleep(0.01), done.append(1))).start()
        return "returned"

    assert (call_and_join(call), done) == ("returned", [1])


def test_threads_that_stay_do_not_hold_the_call_up():
    stop, is_known = threading.Event(), threading.Event()
    own = threading.Thread(target=stop.wait)

    def foreign():
        threading.current_thread()
        is_known.set()
        stop.wait()

    def call():
        own.start()
        _thread.start_new_thread(foreign, ())
        return is_known.wait()

    try:
        assert call_and_join(call)
        assert own.is_alive()
    finally:
        stop.set()
        own.join()
