"""The `grid-perception accounts` command."""

import sys
from enum import Enum
from pathlib import Path
from typing import Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

app = typer.Typer(help="Manage the console's accounts. Changes apply at once.", no_args_is_help=True)

Name = Annotated[str, Argument(help="The name that the journal records.")]
File = Annotated[Optional[Path], Option("--accounts", help="The account file; by default, the user's own.")]


class _Role(str, Enum):
    VIEWER = "viewer"
    OPERATOR = "operator"


@app.command("add", help="Create an account, or replace its role and password.")
def add_account(
    name: Name,
    role: Annotated[_Role, Option(help="A viewer sees everything and changes nothing.")],
    path: File = None,
) -> None:
    """Store an account, whose password is typed twice at a terminal, or is the first line of a pipe."""
    from grid_perception.console.accounts import AccountFile

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    account_file = AccountFile(path)
    account_file.set_account(name, "operator" if role is _Role.OPERATOR else "viewer", password)
    print(f"{name} is stored in {account_file.path}")


@app.command("remove", help="Remove an account, and end its sessions.")
def remove_account(name: Name, path: File = None) -> None:
    """Remove the account `name`."""
    from grid_perception.console.accounts import AccountFile

    AccountFile(path).remove_account(name)


@app.command("list", help="Each account's role and name.")
def list_accounts(path: File = None) -> None:
    """Print one line for each account."""
    from grid_perception.console.accounts import AccountFile

    for name, account in AccountFile(path).read_accounts().items():
        print(f"{account.role:8}  {name}")
