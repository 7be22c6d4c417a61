"""Bearer tokens. `python -m helpdesk.auth CUSTOMER` prints one that lasts for an hour."""

import sys
from datetime import UTC, datetime, timedelta
from typing import Annotated

import jwt
from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from .settings import get_settings


def issue_token(customer_id):
    claims = {"sub": customer_id, "aud": "support", "exp": datetime.now(UTC) + timedelta(hours=1)}
    return jwt.encode(claims, get_settings().jwt_secret.get_secret_value(), "HS256")


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    secret = get_settings().jwt_secret.get_secret_value()
    try:
        return jwt.decode(bearer.credentials, secret, ["HS256"], audience="support")["sub"]
    except jwt.InvalidTokenError as error:
        raise HTTPException(401, str(error)) from error


if __name__ == "__main__":
    print(issue_token(sys.argv[1]))
