"""Tests of who may reach the console and change alarms: addresses, origins, accounts, roles and limits."""

import shutil
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from console_rig import (
    PASSWORD,
    Client,
    create_alarm,
    open_console,
    read_alarm,
    write_accounts,
    write_journal,
)
from grid_perception.cli import build_app
from grid_perception.console import sessions
from grid_perception.console.accounts import UNKNOWN_ACCOUNT, AccountFile
from grid_perception.console.authentication import Authenticator
from grid_perception.console.settings import ConsoleSettings
from grid_perception.core.errors import UserError


@pytest.fixture
def data_dir(tmp_path):
    return write_journal(tmp_path / "journal", [create_alarm(1)])


@pytest.fixture(scope="module")
def account_template(tmp_path_factory):
    return write_accounts(tmp_path_factory.mktemp("accounts") / "a.json", li="operator", guest="viewer")


@pytest.fixture
def accounts(account_template, tmp_path):
    return shutil.copy(account_template, str(tmp_path))


def test_default_address_is_loopback():
    assert ConsoleSettings().is_local_only
    assert ConsoleSettings().host == "127.0.0.1"


@pytest.mark.parametrize(
    "settings", [{"host": "0.0.0.0"}, {"host": ""}, {"host": "::"}, {"allowed_hosts": ["console.example"]}]
)
def test_remote_access_without_accounts_is_refused(settings):
    with pytest.raises(UserError, match=r"has no account.*accounts add"):
        Authenticator(ConsoleSettings(**settings))


def test_named_account_file_must_exist_and_be_valid(tmp_path):
    settings = ConsoleSettings(accounts=str(tmp_path / "accounts.json"))
    with pytest.raises(UserError, match="has no account"):
        Authenticator(settings)
    Path(settings.accounts).write_text("{")
    with pytest.raises(UserError, match="is not an account file"):
        Authenticator(settings)


def test_port_in_use_raises_error_with_its_number(data_dir):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(UserError, match=f"cannot listen on 127.0.0.1, port {port}"), open_console(
            data_dir, port=port
        ):
            pass


def test_foreign_host_and_origin_are_refused(data_dir):
    with open_console(data_dir) as client:
        for host, expected_status in [
            ("localhost:9000", 200),
            ("[::1]", 200),
            ("other.example", 421),
            ("localhost.example:80", 421),
        ]:
            assert client.send_request("/api/alarms", Host=host).status == expected_status
        assert client.send_request("/api/alarms", Sec_Fetch_Site="cross-site").status == 403
        assert client.send_request("/", Sec_Fetch_Site="cross-site").status == 200
        (row,) = client.list_rows()
        target = {name: row[name] for name in ("source", "id", "version")}
        body = {"action": "close", "targets": [target], "user": "Li"}
        for origin in (None, "null", "http://other.example", "http://127.0.0.1:1"):
            assert client.send_request("/api/commands", body, Origin=origin).status == 403
        assert read_alarm(data_dir, "alarm-1").active
        assert client.send_request("/api/commands", body).json == {"failures": []}


def test_every_response_has_strict_content_security_policy(data_dir):
    with open_console(data_dir) as client:
        for path in ("/", "/js/main.js", "/api/alarms", "/api/alarms/0/absent", "/absent"):
            policy = client.send_request(path).headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy


def test_oversized_and_invalid_requests_are_refused(data_dir):
    with open_console(data_dir) as client:
        rows = client.list_rows()
        assert client.send_command("close", rows, note="x" * 300_000).status == 413
        assert "note is invalid" in client.send_command("close", rows, note="x" * 1001).json["error"]
        assert "targets is invalid" in client.send_command("close", rows * 501).json["error"]
        assert "action is invalid" in client.send_command("delete", rows).json["error"]
        assert "Enter your name" in client.send_command("close", rows, user=" ").json["error"]
        assert client.send_request("/api/alarms?offset=-1").status == 400
        assert client.send_request("/api/sites/1").status == 404
    assert read_alarm(data_dir, "alarm-1").active


def test_roles_limit_requests_and_journal_records_account_name(data_dir, accounts):
    with open_console(data_dir, accounts=accounts, allowed_hosts=["Console.example"]) as client:
        assert client.send_request("/", Host="console.example").status == 200
        for path in (
            "status",
            "alarms",
            "alarms/0/alarm-1/images/x",
            "reviews",
            "sites/0",
            "sites/0/report.zip",
        ):
            assert client.send_request(f"/api/{path}").status == 401
        cookie = client.log_in("guest").headers["Set-Cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=Strict" in cookie
        rows = client.list_rows()
        assert client.send_command("close", rows).status == 403
        assert client.send_request("/api/reviews", {}).status == 403
        client.send_request("/api/session", {}, "DELETE")
        assert client.send_request("/api/alarms").status == 401

        client.log_in("li")
        assert client.send_command("acknowledge", rows, user="somebody else").json == {"failures": []}
        assert read_alarm(data_dir, "alarm-1").user == "li"
        AccountFile(accounts).remove_account("li")
        assert client.send_request("/api/alarms").status == 401
        Path(accounts).unlink()
        assert client.send_request("/api/alarms").status == 401


def test_login_is_refused_after_too_many_failures(data_dir, accounts, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_ATTEMPTS_PER_ADDRESS", 2)
    monkeypatch.setattr(sessions, "LOGIN_WINDOW_S", 3600)
    with open_console(data_dir, accounts=accounts) as client:
        wrong_password, unknown_name = client.log_in("li", "wrong password"), client.log_in("nobody")
        assert (wrong_password.status, wrong_password.body) == (403, unknown_name.body)
        assert client.log_in("li").status == 429
        assert client.send_request("/api/alarms").status == 401


def test_rate_limit_counts_by_address_and_name_and_expires():
    time_s = 0.0
    limiter = sessions.LoginRateLimiter(lambda: time_s)
    assert [limiter.admit_attempt("a", "li") for _ in range(4)] == [True] * 4
    assert limiter.admit_attempt("a", "guest")
    limiter.record_success("a", "guest")  # One's own account does not reset the attempts on another.
    assert [limiter.admit_attempt("a", "li") for _ in range(2)] == [True, False]
    assert sum(limiter.admit_attempt(f"b{index}", "li") for index in range(30)) == 15
    time_s += sessions.LOGIN_WINDOW_S
    assert limiter.admit_attempt("a", "li")


def test_session_ends_when_idle_or_its_account_changes():
    time_s = 0.0
    store, accounts = sessions.SessionStore(lambda: time_s), {"li": UNKNOWN_ACCOUNT}
    token = store.create_session("li", UNKNOWN_ACCOUNT)
    for _ in range(2):
        time_s += sessions.SESSION_IDLE_TIMEOUT_S
        assert store.resume_session(token, accounts).name == "li"
    assert store.resume_session(token, {"li": UNKNOWN_ACCOUNT.model_copy(update={"salt": "new"})}) is None
    time_s += sessions.SESSION_IDLE_TIMEOUT_S + 1
    assert store.resume_session(token, accounts) is None


def test_tls_serves_https_with_secure_cookie(data_dir, accounts, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to create a certificate")
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", "req", *options.split(), "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    with pytest.raises(UserError, match="cannot load a PEM certificate"), open_console(
        data_dir, tls_certificate=certificate
    ):
        pass
    with open_console(data_dir, accounts=accounts, tls_certificate=certificate, tls_key=key) as plain_client:
        client = Client(plain_client.url, ssl.create_default_context(cafile=certificate))
        assert client.url.startswith("https://")
        assert "Secure" in client.log_in("li").headers["Set-Cookie"]
        assert len(client.list_rows()) == 1


def test_accounts_command_stores_only_a_private_hash():
    def run_command(*arguments, password=""):
        return CliRunner().invoke(build_app(["accounts"]), ["accounts", *arguments], input=f"{password}\r\n")

    assert "8 to 256 characters" in str(
        run_command("add", "li", "--role", "viewer", password="short").exception
    )
    assert run_command("add", "李伟", "--role", "operator", password=PASSWORD).exit_code == 0
    assert run_command("list").output == "operator  李伟\n"
    account_file = AccountFile()
    assert account_file.read_accounts()["李伟"].verify_password(PASSWORD)
    assert PASSWORD.encode() not in account_file.path.read_bytes()
    assert stat.S_IMODE(account_file.path.stat().st_mode) == 0o600
    assert run_command("remove", "李伟").exit_code == 0
    assert "has no account" in str(run_command("remove", "李伟").exception)
