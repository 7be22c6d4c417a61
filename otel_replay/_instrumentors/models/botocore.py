"""botocore sends through urllib3. This keeps its credentials off the tape, and gives a replay dummies."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, Role, classify, replaying
from otel_replay._instrumentors.common.credentials import DUMMY_KEY, keep_off_tape


def install(module: Any, patch: Patcher) -> None:
    botocore = module.botocore
    dummy = botocore.credentials.Credentials(DUMMY_KEY, DUMMY_KEY)
    no_region = botocore.exceptions.NoRegionError
    no_credentials = (botocore.exceptions.NoCredentialsError, botocore.exceptions.NoAuthTokenError)

    def sign(wrapped: Any, signer: Any, args: Any, kwargs: Any) -> None:
        """On replay, leave a request unsigned if its client was built earlier with no credentials."""
        try:
            wrapped(*args, **kwargs)
        except no_credentials:
            if not replaying():
                raise

    def create_client(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        """On replay, give a client that finds no region the default one."""
        try:
            return wrapped(*args, **kwargs)
        except no_region:
            if not replaying():
                raise
            return wrapped(*args, **kwargs | {"region_name": "us-east-1"})

    classify(Role.LIBRARY, "botocore.handlers")  # it makes up idempotency tokens, which go into the body
    patch.wrap(module.Session, "create_client", create_client)
    keep_off_tape(patch, module.Session, "get_credentials", lambda: dummy)
    keep_off_tape(patch, module.Session, "get_auth_token", lambda: None)
    keep_off_tape(
        patch,
        botocore.credentials.RefreshableCredentials,
        "get_frozen_credentials",
        dummy.get_frozen_credentials,
    )
    patch.wrap(botocore.signers.RequestSigner, "sign", sign)
