import pytest
from native_programs import run_python


@pytest.mark.fork
def test_a_child_forked_while_the_pool_is_busy_has_its_own():
    source = """
        import os, threading, time, numpy as np
        from native_programs import TASK, Box, pool_runner, waiting_call
        words = np.zeros(3, np.int64)
        thread = threading.Thread(target=waiting_call(2), args=(Box(words),))
        thread.start()
        while not words[0]:
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            run, _ = pool_runner()
            barrier, arrivals = threading.Barrier(3, timeout=30), []
            run(TASK(lambda context, i: arrivals.append(barrier.wait())), None, 3)
            os._exit(len(arrivals))
        words[1] = 1
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(source, WENGERT_NUM_THREADS="3") == "3"
