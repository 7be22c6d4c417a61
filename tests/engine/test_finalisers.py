"""A finaliser that comes into our code may run at any allocation."""

from support.programs import Program

PROGRAM = """
import contextvars, gc

variables = [contextvars.ContextVar(str(n)) for n in range(20)]

class Junk:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        open("junk.txt", "w").close()

def main():
    for variable in variables:
        variable.set([0])
    gc.set_threshold(2)
    for n in range(1500):
        Junk()
        for _ in range(n % 5):
            variables[n % 20].set([n])
    gc.set_threshold(700)
    return [variable.get()[0] for variable in variables][-3:]
"""


def test_one_that_uses_a_file_while_the_program_sets_a_context_variable_crashes_nothing(tmp_path):
    assert Program(tmp_path, PROGRAM).record(PYTHONMALLOC="debug") == "[1497, 1498, 1499]"
