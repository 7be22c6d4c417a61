"""The side effects of the programs in this folder."""

ACTS = []


def act(name):
    ACTS.append(name)
    return name


async def outcome(awaitable):
    """What is awaited gives, or its exception."""
    try:
        return await awaitable
    except Exception as error:
        return type(error).__name__
