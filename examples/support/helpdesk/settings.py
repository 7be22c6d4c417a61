"""What differs between deployments. It comes from the environment and from `.env`."""

from functools import lru_cache

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_file=".env")

    database_url: str
    jwt_secret: SecretStr
    openai_api_key: SecretStr
    openai_base_url: str | None = None
    shop_name: str


@lru_cache
def get_settings():
    return Settings()
