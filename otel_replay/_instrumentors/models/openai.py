"""openai sends through httpx. This adds a replay's dummy credentials and its shortcut."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.credentials import keep_off_tape, skip_key_check, supply_key
from otel_replay._instrumentors.models import shortcut


def install(module: Any, patch: Patcher) -> None:
    plain, azure = (module.OpenAI, module.AsyncOpenAI), (module.AzureOpenAI, module.AsyncAzureOpenAI)
    shortcut.install(module, patch, *plain)
    supply_key(patch, *plain, *azure)
    skip_key_check(patch, *plain)
    for client in plain:
        if hasattr(client, "_refresh_api_key"):  # older releases take no key provider
            keep_off_tape(patch, client, "_refresh_api_key")
    for client in azure:
        keep_off_tape(patch, client, "_get_azure_ad_token")
