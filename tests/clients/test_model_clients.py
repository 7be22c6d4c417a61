"""An unchanged agent on each model client replays in a fresh process that has no credentials."""

import pytest
from clients.dialects import DATA, NO_DATA, Dialects
from clients.programs.agents import SCENARIOS

from support.provider import Provider
from support.scenarios import Scenarios

pytestmark = pytest.mark.full

AGENTS = [name for name in SCENARIOS if not name.startswith("real ")]
REAL = [name for name in SCENARIOS if name.startswith("real ")]
OLDER = [name for name in AGENTS if name.startswith(("openai", "azure", "anthropic"))]
KEYS = {"FROM_THE_VAULT": "hf_" + "aB3dE6gH9j" * 3 + "kLmN"}


def _scenarios(folders, environment, names):
    with Provider(Dialects()) as provider:
        options = {"environment": environment, "names": names, "keys": KEYS, "HF_ENDPOINT": provider.url}
        yield Scenarios(folders.mktemp("agents"), "clients.programs.agents", provider, **options)


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    yield from _scenarios(tmp_path_factory, "clients", AGENTS)


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    yield from _scenarios(tmp_path_factory, "older-clients", OLDER)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    yield from _scenarios(tmp_path_factory, "clients", REAL)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_whole_result_is_equal_and_no_tool_runs(current, agent):
    current.replays_exactly(agent)
    assert len(current.recorded[agent]["effects"]) == 1


@pytest.mark.parametrize("agent", OLDER)
def test_so_is_that_of_releases_that_use_httpx(older, agent):
    older.replays_exactly(agent)


def test_the_result_is_the_same_in_another_order_and_without_the_shortcut(current):
    """What was recorded in a warm process is now replayed in a cold one, and the reverse."""
    replayed = current.replay_all(*reversed(AGENTS), env={"OTEL_REPLAY_SHORTCUT": "0"})
    for agent in AGENTS:
        current.replays_exactly(agent, replayed)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_model_span_names_the_model_and_counts_tokens(current, agent):
    step = next(step for step in current.tape(agent) if step.kind == "model")
    attributes = step.attributes
    assert step.name == f"{attributes['gen_ai.operation.name']} {attributes['gen_ai.request.model']}"
    assert (attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"]) == (11, 7)


@pytest.mark.skipif(not DATA, reason=NO_DATA)
@pytest.mark.parametrize("provider", REAL)
def test_real_responses_replay_through_their_own_client(real, provider):
    seen = real.replays_exactly(provider)
    errors = [each for each in seen if isinstance(each, str)]
    assert len(errors) < len(seen) / 2
