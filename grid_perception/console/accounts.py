"""The console's accounts, in a JSON file that holds scrypt hashes and that only its owner can read."""

from __future__ import annotations

import hashlib
import hmac
import os
import secrets
import tempfile
import unicodedata
from pathlib import Path
from typing import Dict, Literal

from pydantic import Field, ValidationError

from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel

Role = Literal["viewer", "operator"]

MAX_NAME_LENGTH = 64
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 8, 256


def _hash_password(password: str, salt: str) -> str:
    """Return the scrypt hash in hexadecimal. NFKC equates full-width characters from an IME with ASCII."""
    encoded = unicodedata.normalize("NFKC", password).encode(errors="surrogateescape")
    return hashlib.scrypt(encoded, salt=salt.encode(), n=2**14, r=8, p=5, dklen=32).hex()


class Account(StrictModel):
    """A role, and the salted hash of a password."""

    role: Role
    salt: str
    scrypt: str = Field(pattern="^[0-9a-f]{64}$")

    def verify_password(self, password: str) -> bool:
        """Return whether `password` is the account's. It takes a fraction of a second of CPU time."""
        return hmac.compare_digest(_hash_password(password, self.salt), self.scrypt)


# Verifying a password against it makes an unknown name take as long as a wrong password.
UNKNOWN_ACCOUNT = Account(role="viewer", salt="", scrypt="0" * 64)


class _AccountDocument(StrictModel):
    format_version: Literal[1] = 1
    accounts: Dict[str, Account]


class AccountFile:
    """Reads and changes the account file at `path`, by default in `$XDG_CONFIG_HOME/grid_perception`."""

    def __init__(self, path: Path | str | None = None) -> None:
        config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.path = Path(path or config_directory / "grid_perception" / "accounts.json").expanduser()

    def read_accounts(self) -> dict[str, Account]:
        """Return the accounts by name. A missing file has none, and an invalid one raises UserError."""
        try:
            return _AccountDocument.model_validate_json(self.path.read_bytes()).accounts
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise UserError(f"{self.path}: {error.strerror}") from error
        except ValidationError as error:
            raise UserError(f"{self.path} is not an account file: {error.errors()[0]['msg']}") from error

    def set_account(self, name: str, role: Role, password: str) -> None:
        """Create or replace the account `name`. Replacing it ends its sessions.

        Raises:
            UserError: If the name or the password is invalid, or the file cannot be read or written.
        """
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()):
            raise UserError(f"a name has 1 to {MAX_NAME_LENGTH} printable characters, and no outer spaces")
        if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
            raise UserError(f"a password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters")
        salt = secrets.token_hex(16)
        account = Account(role=role, salt=salt, scrypt=_hash_password(password, salt))
        self._write_accounts({**self.read_accounts(), name: account})

    def remove_account(self, name: str) -> None:
        """Remove the account `name`, which ends its sessions, or raise UserError if there is none."""
        accounts = self.read_accounts()
        if accounts.pop(name, None) is None:
            raise UserError(f"{self.path} has no account {name!r}")
        self._write_accounts(accounts)

    def _write_accounts(self, accounts: dict[str, Account]) -> None:
        """Replace the file atomically, since a running console reads it for each request."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as file:  # mode 0600
                file.write(_AccountDocument(accounts=accounts).model_dump_json(indent=2).encode())
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).replace(self.path)
        except OSError as error:
            raise UserError(f"cannot write {self.path}: {error.strerror}") from error
