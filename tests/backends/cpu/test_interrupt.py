import pytest
from native_programs import PRESS_CTRL_C, run_python

# Each case is a process of its own, which signals itself.
PRELUDE = (
    PRESS_CTRL_C
    + """
import os, signal, threading, time, numpy as np
from native_programs import Box, waiting_call
from wengert._impl.backends.cpu import native_call
signal.signal(signal.SIGINT, signal.default_int_handler)

def words_to_interrupt():
    words = np.zeros(3, np.int64)
    def press():
        while not words[0]:
            time.sleep(0.001)
        press_ctrl_c()
    threading.Thread(target=press).start()
    return words

def stops(call):
    try:
        call(Box(words_to_interrupt()))
    except KeyboardInterrupt:
        return True
"""
)


@pytest.mark.parametrize("builtin", [True, False])
def test_ctrl_c_stops_loops_and_the_process_goes_on(builtin):
    source = f"""
if not {builtin}:
    native_call._layouts_are_known = lambda: False
for tasks in (1, 2, 1):
    call = waiting_call(tasks)
    assert stops(call)
    assert call(Box(np.array([0, 1, 0]))) == ()
    signal.signal(signal.SIGINT, signal.default_int_handler)
print("done")
"""
    assert run_python(PRELUDE + source, WENGERT_NUM_THREADS="2") == "done"


def test_a_handler_that_returns_lets_the_loop_go_on():
    source = """
call = waiting_call(1)
signal.signal(signal.SIGINT, lambda *_: words.put(1, 1))
words = words_to_interrupt()
print(call(Box(words)), words)
"""
    assert run_python(PRELUDE + source) == "() [1 1 0]"


def test_calls_from_other_threads_are_left_to_run():
    source = """
words, call = np.zeros(3, np.int64), waiting_call(2)
thread = threading.Thread(target=call, args=(Box(words),))
thread.start()
while not words[0]:
    time.sleep(0.001)
assert stops(waiting_call(1))
time.sleep(0.02)
words[1] = 1
thread.join()
print(words)
"""
    assert run_python(PRELUDE + source, WENGERT_NUM_THREADS="2") == "[1 1 0]"
