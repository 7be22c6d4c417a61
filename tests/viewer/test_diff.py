import pytest
from viewer.runs import janitor

from otel_replay._viewer.comparison import compare
from otel_replay._viewer.transcript import read
from support.scripted import Script, calling, long_run


def compared(a, b):
    return compare(read(a.close().load()), read(b.close().load()))


def alignment(comparison):
    return [(row.a and row.a.step.number, row.b and row.b.step.number, row.status) for row in comparison.rows]


def tools(*names, **fields):
    script = Script()
    for name in names:
        script.tool(name, {}, **fields)
    return script


def agent(system="Delete rows older than 30 days.", call_id="call_1", last="Thanks.", **settings):
    messages = [
        {"role": "system", "content": system},
        calling("delete", {}, call_id),
        {"role": "tool", "tool_call_id": call_id, "content": "3 rows"},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": last},
        {"role": "assistant", "content": "Bye."},
    ]
    return Script().conversation(messages, settings)


def test_equal_runs_exit_with_0_though_their_ids_and_times_differ(cli, store):
    assert "The runs are the same" in cli("diff", janitor().save(store), janitor().save(store)).stdout


def test_the_first_divergence_is_named_and_the_status_is_1(cli, store):
    output = cli("diff", janitor().save(store), janitor(careful=True).save(store), status=1).stdout
    assert "… 5 equal steps" in output
    assert output.endswith(
        "First divergence at step 8 of A: tool check_references   (janitor.py:64 in act)\n"
        "  the same request got another result\n"
        '    A  {"in_use": [], "checked": 2}\n'
        '    B  {"in_use": ["release-4.2"], "checked": 3}\n'
    )


def test_a_run_that_is_not_found_is_no_difference(cli, store):
    assert "not found" in cli("diff", janitor().save(store), "0" * 31 + "1", status=4).stderr


def test_a_changed_prompt_marks_the_step_that_brought_it_and_not_all_that_resend_it():
    result = compared(agent(), agent("Delete rows older than 90 days."))
    assert [row.status for row in result.rows] == ["request", "same", "same", "same"]
    assert result.first.what == "messages[0].content differs"
    assert "30 days" in result.first.a and "90 days" in result.first.b


def test_a_changed_setting_is_named():
    assert compared(agent(temperature=0), agent(temperature=1)).first.what == "temperature differs"


def test_new_call_ids_neither_hide_a_real_difference_nor_pass_for_none():
    assert (
        compared(agent(), agent(call_id="call_2", last="Undo.")).first.what == "messages[4].content differs"
    )
    assert compared(agent(), agent(call_id="call_2")).first.what == "messages[1].tool_calls[0].id differs"


def test_the_order_of_a_requests_keys_does_not_count():
    assert compared(agent(seed=1, n={"a": 1, "b": 2}), agent(n={"b": 2, "a": 1}, seed=1)).first is None


def test_an_added_or_removed_call_leaves_the_rest_aligned():
    result = compared(tools("a", "b", "c", "d"), tools("a", "c", "x", "d"))
    assert alignment(result) == [
        *((1, 1, "same"), (2, None, "removed"), (3, 2, "same"), (None, 3, "added"), (4, 4, "same"))
    ]
    assert result.first.what == "only A makes this call"


def test_order_counts_within_a_task_but_not_between_tasks():
    assert compared(tools("a", "b"), tools("b", "a")).first.what == "B makes this call earlier"
    one = Script().tool("a", {}, task="1").tool("b", {}, task="2")
    other = Script().tool("b", {}, task="2").tool("a", {}, task="1")
    assert compared(one, other).first is None


def test_agents_that_share_a_prompt_may_start_in_either_order():
    def agents(*tasks):
        script = Script()
        for task in tasks:
            messages = [{"role": "system", "content": "Shared."}, {"role": "user", "content": task}]
            script.chat(messages, f"did {task}", {"seed": 1}, task=task)
        return script

    assert alignment(compared(agents("x", "y"), agents("y", "x"))) == [(1, 2, "same"), (2, 1, "same")]


@pytest.mark.parametrize(("one", "other"), [((1, 2), [1, 2]), (b"\xff\x01", b"\xff\x02"), ("1", 1)])
def test_values_that_only_look_alike_differ(one, other):
    for make in (lambda x: Script().tool("t", {}, x), lambda x: Script().tool("t", {"x": x})):
        first = compared(make(one), make(other)).first
        assert first.a != first.b


def test_runs_with_the_same_steps_may_end_differently():
    ok, failed = read(tools("a").close().load()), read(tools("a").close(KeyError("k")).load())
    first = compare(ok, failed).first
    assert (first.what, first.a, first.b) == ("the runs end differently", "ok", "KeyError: 'k'")


def test_long_runs_that_differ_throughout_are_still_paired_step_by_step():
    result = compare(read(long_run(400, 20).load()), read(long_run(400, 20).load()))
    assert all(a == b for a, b, _ in alignment(result))
    assert result.first.row.a.step.number == 2
