"""numpy's generators, and a person at the keyboard."""

import copy
import functools
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from getpass import GetPassWarning, getpass

import numpy as np
from numpy.random import default_rng, rand

import otel_replay

warnings.simplefilter("ignore", GetPassWarning)  # the tests type on a pipe, not a terminal
shared = functools.cache(lambda: np.random.default_rng())


def warm_up():
    shared().random(5)


@otel_replay.tool
def skipped_on_replay():
    return np.random.random() + shared().random()


def case_the_global_generator():
    items = list(range(10))
    np.random.shuffle(items)
    return items, rand(2), np.random.normal(), skipped_on_replay(), np.random.normal(), np.random.choice(99)


def case_new_generators():
    return default_rng().integers(10**9), np.random.RandomState().rand(), np.random.Philox().random_raw()


def case_a_generator_older_than_the_run():
    return shared().random(), skipped_on_replay(), shared().permutation(9), shared().normal(size=10**6).sum()


def case_threads_that_share_a_generator():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: sum(rand() for _ in range(200)), range(4)))


def case_seeded():
    np.random.seed(0)
    copies = copy.deepcopy(shared()), pickle.loads(pickle.dumps(shared()))
    return rand(), default_rng(0).random(), [isinstance(each, np.random.Generator) for each in copies]


def case_typed_answers():
    answers = [input("Delete them? "), bool(getpass()), bool(input("API key: "))]
    try:
        input()
    except EOFError as error:
        answers.append(error)
    return answers
