"""What `Player.run` says of the arguments that it takes from the tape."""

from support.programs import Program


def test_an_argument_that_holds_a_placeholder_makes_the_replay_not_exact(tmp_path):
    source = """
        import otel_replay

        def agent(question, api_key):
            return question

        with_key = otel_replay.record(agent)
        with_key("why?", "sk-proj-" + "a1B2" * 12)
        player = otel_replay.replay("last")
        player.run(agent)
        print(player.report.inexact)
        player.run(agent, api_key="another")
        print(player.report.exact)
    """
    done = Program(tmp_path, source).python("agent.py")
    assert done.stdout == "['the argument api_key holds a placeholder in place of a secret']\nTrue\n"
