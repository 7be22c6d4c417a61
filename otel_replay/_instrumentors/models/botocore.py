"""botocore sends through urllib3. This keeps its credentials off the tape, and gives a replay dummies."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, Role, classify, replaying
from otel_replay._instrumentors.common.credentials import DUMMY_KEY, off_the_tape


def install(module: Any, patch: Patcher) -> None:
    botocore = module.botocore
    dummy = botocore.credentials.Credentials(DUMMY_KEY, DUMMY_KEY)

    def create_client(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        try:
            return wrapped(*args, **kwargs)
        except botocore.exceptions.NoRegionError:
            if not replaying():
                raise
            return wrapped(*args, **kwargs | {"region_name": "us-east-1"})

    classify(Role.LIBRARY, "botocore.handlers")  # it makes up idempotency tokens, which go into the body
    patch.wrap(module.Session, "create_client", create_client)
    off_the_tape(patch, module.Session, "get_credentials", lambda: dummy)
    off_the_tape(patch, module.Session, "get_auth_token", lambda: None)
    off_the_tape(
        patch,
        botocore.credentials.RefreshableCredentials,
        "get_frozen_credentials",
        dummy.get_frozen_credentials,
    )
    patch.wrap(botocore.signers.RequestSigner, "sign", _sign)


def _sign(wrapped: Any, signer: Any, args: Any, kwargs: Any) -> None:
    """For a client that was built with no credentials before the replay began."""
    try:
        wrapped(*args, **kwargs)
    except Exception as error:
        if not (replaying() and type(error).__name__ in ("NoCredentialsError", "NoAuthTokenError")):
            raise
