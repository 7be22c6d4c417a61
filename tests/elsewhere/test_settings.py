"""A service whose settings come from a `.env` replays where there is none."""

import pytest

import otel_replay
from support.programs import Project
from support.provider import Provider

pytestmark = pytest.mark.full

SECRETS = ("s3cr3t-signing-0123456789abcdefghij", "hunter2", "plainword", "424242", "vaulted", "needless")
DOTENV = f"""
    MODEL=large
    TONE=warm
    SHOP_RETRIES=7
    SHOP_NOTE=needless
    LATER=soon
    ACME_SEAT=aisle
    SHOP_ORIGINS=["a", "b"]
    SHOP_JWT_SECRET={SECRETS[0]}
    SHOP_DATABASE=postgresql://shop:{SECRETS[1]}@db.internal:5432/shop
    SHOP_QUEUE=amqp://shop:{SECRETS[1]}@mq.internal/jobs
    SHOP_CACHE__SIZE=3
    SHOP_CACHE__PHRASE={SECRETS[2]}
    SHOP_DOOR_PIN={SECRETS[3]}
"""
CONFIG = """
    import os
    import decouple, dotenv, environ, starlette.config
    from pydantic import BaseModel, Field, PostgresDsn, SecretStr, field_validator
    from pydantic_settings import BaseSettings, SettingsConfigDict

    class Cache(BaseModel):
        size: int
        phrase: SecretStr = Field(max_length=10)

    class Settings(BaseSettings):
        model_config = SettingsConfigDict(
            env_file=".env", env_prefix="SHOP_", env_nested_delimiter="__", extra="ignore", frozen=True,
            secrets_dir="vault",
        )
        retries: int
        origins: list[str]
        jwt_secret: SecretStr = Field(min_length=32)
        database: PostgresDsn
        cache: Cache
        door_pin: int
        queue: SecretStr
        bank: SecretStr
        colour: str = "red"
        size: str = "small"

        @field_validator("jwt_secret")
        @classmethod
        def is_ours(cls, value):
            assert value.get_secret_value().startswith("s3")
            return value

    settings = Settings(size="given")
    values = dotenv.dotenv_values(".env")
    config = starlette.config.Config(".env" if os.path.exists(".env") else None)
    found = config("SHOP_RETRIES", cast=int), decouple.config("TONE")
    dotenv.load_dotenv()
    MODEL = os.environ["MODEL"]
    also = environ.Env().int("SHOP_CACHE__SIZE")
"""
AGENT = """
    import otel_replay
    {}

    def main():
        it = config.settings
        print(it.retries, it.origins, it.database.hosts()[0]["host"], it.cache.size, it.colour, it.size)
        print(it.jwt_secret, it.cache.phrase, it.bank, it.queue.get_secret_value().split("@")[1])
        print(config.values["TONE"], config.found, config.MODEL, config.also)
        import late

    with otel_replay.record() as run:
        main()
    print(run.trace_id, file=__import__("sys").stderr)
"""
STARTS = {
    "imports first": "import config; otel_replay.instrument()",
    "instrument first": "otel_replay.instrument(); import config",
}


@pytest.mark.parametrize("start", STARTS)
def test_settings_replay_without_their_file_and_over_another(tmp_path, start):
    project = Project(tmp_path / "shop", "settings")
    (
        project.write(".env", DOTENV),
        project.write("config.py", CONFIG),
        project.write("vault/shop_bank", SECRETS[4]),
    )
    project.write("agent.py", AGENT.format(STARTS[start]))
    project.write("late.py", 'from config import values; print(values["LATER"], values["ACME" + "_SEAT"])')
    done = project.python("agent.py")
    assert "7 ['a', 'b'] db.internal 3 red given" in done.stdout and "warm (7, 'warm') large 3" in done.stdout
    stored = b"".join(found.content for found in otel_replay.load(done.trace).inputs).decode()
    assert [secret for secret in SECRETS if secret in stored] == []

    project.sh("rm -r .env vault")
    again = project.cli("replay", done.trace)
    assert again.stdout == done.stdout and "exactly" in again.stderr

    project.write(".env", "MODEL=small\nTONE=cold\nSHOP_RETRIES=1\nSHOP_COLOUR=blue\n")
    again = project.cli("replay", done.trace, "--env", "SHOP_CACHE__SIZE=9")
    assert again.stdout == done.stdout.replace("3", "9") and "SHOP_COLOUR" in again.stderr


LAZY = """
    import functools, os, sys, urllib.request
    import dotenv, environ, otel_replay, psutil
    from pydantic import SecretStr, model_validator
    from pydantic_settings import BaseSettings

    class Settings(BaseSettings, env_file="shop.env"):
        api: str
        api_key: SecretStr

        @model_validator(mode="after")
        def has_a_real_key(self):
            assert self.api_key.get_secret_value().startswith("key-")
            return self

    @functools.cache
    def settings():
        return Settings()

    def main():
        before = os.getenv("TONE")
        print(dotenv.load_dotenv("tone.env"), before, os.getenv("TONE"), psutil.pid_exists(os.getpid()))
        environ.Env.read_env("django.env")
        print(environ.Env().int("LIMIT"), os.getenv("TONE_TOKEN") is not None)
        for number in (1, 2):
            request = urllib.request.Request(f"{settings().api}/{number}")
            request.add_header("authorization", settings().api_key.get_secret_value())
            request.add_header("x-token", os.environ["TONE_TOKEN"])
            with urllib.request.urlopen(request) as answer:
                print(answer.read())

    if __name__ == "__main__":
        otel_replay.instrument()
        with otel_replay.record():
            settings()
        with otel_replay.record() as run:
            main()
        print(run.trace_id, file=sys.stderr)
"""


def test_cached_settings_replay_cold_and_a_fork_takes_its_server_and_keys_from_this_machines_files(tmp_path):
    project = Project(tmp_path, "settings", NO_PROXY="127.0.0.1")
    project.write("agent.py", LAZY)
    with Provider() as production, Provider() as ours:
        project.write("shop.env", f"API={production.url}\nAPI_KEY=key-of-production")
        (
            project.write("tone.env", "TONE=warm\nTONE_TOKEN=token-of-production"),
            project.write("django.env", "LIMIT=4"),
        )
        done = project.python("agent.py")
        assert done.stdout.startswith("True None warm True\n4 True")
        project.sh("rm *.env")
        replay = ("replay", done.trace, "--entry", "agent:main")
        again = project.cli(*replay)
        assert again.stdout == done.stdout and "exactly" in again.stderr

        project.write("tone.env", "TONE_TOKEN=my-token"), project.write("shop.env", "API_KEY=key-of-mine")
        assert "--env API=" in project.cli(*replay, "--fork-at", 2, status=3).stderr
        project.write("shop.env", f"API={ours.url}\nAPI_KEY=key-of-mine")
        project.cli(*replay, "--fork-at", 2)
        (request,) = ours.requests
        assert (request.headers["authorization"], request.headers["x-token"]) == ("key-of-mine", "my-token")
        assert len(production.requests) == 2
