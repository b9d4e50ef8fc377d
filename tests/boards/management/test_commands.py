import subprocess
import sys
from codecs import BOM_UTF8

import pytest
from django.test import override_settings

from boards.approvals.models import GlobalSettings
from boards.maintenance.backup.databases import use_temporary_database
from boards.project.cli import list_commands, main
from crews.accounts.models import Invitation
from crews.accounts.services.keys import authenticate_credential
from crews.config.models import Agent, Crew
from crews.secrets.services import read_secrets


def test_every_command_has_help(crewboard):
    for name, summary in list_commands().items():
        result = crewboard(name, "--help")
        assert (result.status, bool(summary), summary in result.out, "--settings" in result.out) == (
            0,
            True,
            True,
            False,
        ), name


def test_list_of_commands_loads_no_django():
    script = "import sys; from boards.project.cli import main; main(); sys.exit('django' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    assert all(name in output for name in ("apply", "export", "key", "submit"))


def test_misspelt_command_gets_the_likely_name(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["crewboard", "aply"])
    with pytest.raises(SystemExit, match="Did you mean apply"):
        main()


def test_bad_input_ends_with_one_message_and_no_output(crewboard, crew, tmp_path):
    for arguments, expected in [
        (("apply", tmp_path / "none.yaml"), "none.yaml: No such file"),
        (("apply", tmp_path), "Is a directory"),
        (("export", "suport"), "did you mean support?"),
        (("key", "create", "shop", "--crew", "sales"), "no crew “sales”"),
        (("key", "create", "a@example.com"), "no @"),
        (("key", "create", "shop", "--crew", "\udcff"), "not valid UTF-8"),
        (("key", "revoke", "shop"), "no key named “shop”"),
        (("key", "revoke", "\udcff"), "not valid UTF-8"),
        (("user", "invite", "support"), "not an e-mail address"),
        (("secret", "set", "SHOP"), "1 to 16,384 characters"),
        (("secret", "delete", "SHOP"), "no secret named"),
        (("pause", "support", "biling"), "did you mean billing?"),
        (("pause", "support", "--writes"), "takes no crew"),
        (("submit", "support"), "Give the request's text"),
        (("submit", "support", "Hello.", "--file", "requests.csv"), "not both"),
        (("submit", "support", "Hello.", "--input", "topic"), "takes K=V"),
        (("submit", "support", "Hello.", "--to", "legal"), "no destination “legal”"),
    ]:
        result = crewboard(*arguments)
        assert (result.status, result.out, len(result.err.splitlines()), expected in result.err) == (1, "", 1, True), (
            result
        )
    for arguments in [("key",), ("key", "create", "shop", "--role", "boss"), ("submit",), ("export", "a", "--jsn")]:
        result = crewboard(*arguments)
        assert (result.status, "error:" in result.err) == (2, True), result


def test_damaged_database_gets_one_message(crewboard, tmp_path):
    (path := tmp_path / "damaged").write_text("Not a database. " * 99)
    with use_temporary_database(path), override_settings(EMBEDDED=True):
        assert crewboard("key", "list").err == "The database can't be used: file is not a database"


def test_apply_shows_the_difference_and_export_gives_a_file_that_changes_nothing(crewboard, crew_file, tmp_path):
    assert crewboard("apply", crew_file, "--dry-run", "--json").json["created"]
    assert not Crew.objects.exists()
    assert crewboard("apply", crew_file).out.endswith("Created support: version 1.\n")

    (exported := tmp_path / "crew.yaml").write_text(text := crewboard("export", "support").out)
    assert crewboard("apply", exported).out == "support is unchanged, at version 1.\n"

    exported.write_text(text.replace("name: Support", "name: Help"))
    assert crewboard("apply", exported).out == '~ name: "Support" → "Help"\nUpdated support: version 2.\n'
    assert crewboard("export", "support", "--json").json["name"] == "Help"


def test_apply_names_the_file_the_line_and_the_likely_setting(crewboard, tmp_path):
    (path := tmp_path / "crew.yaml").write_text("crew: c\nagents:\n  a:\n    handles: A.\n    max_concurent_tasks: 5\n")
    expected = "line 5: agents.a.max_concurent_tasks: unknown setting; did you mean max_concurrent_tasks?"
    assert crewboard("apply", path).err == f"{path}: {expected}"
    assert not Crew.objects.exists()


def test_key_is_printed_alone_and_works_until_it_is_revoked(crewboard, crew):
    (key,) = crewboard("key", "create", "shop").out.splitlines()
    assert authenticate_credential(key).roles == {"*": "submitter"}
    scoped = crewboard("key", "create", "desk", "--role", "operator", "--crew", "support", "--json").json
    assert authenticate_credential(scoped["key"]).roles == {"support": "operator"}
    assert crewboard("key", "revoke", "shop", "--json").json["revoked"]
    assert authenticate_credential(key) is None


def test_invitation_is_for_a_viewer_unless_it_says_otherwise(crewboard, crew):
    assert "/welcome/" in crewboard("user", "invite", "desk@example.com", "--json").json["link"]
    assert Invitation.objects.get().roles == {"*": "viewer"}
    crewboard("user", "invite", "desk@example.com", "--role", "admin", "--crew", "support")
    assert Invitation.objects.get().roles == {"support": "admin"}


def test_secret_is_read_from_standard_input_and_never_printed(crewboard):
    assert crewboard("secret", "set", "SHOP", "--json", stdin=BOM_UTF8 + b"s3cret\r\n").json == {
        "name": "SHOP",
        "stored": True,
    }
    assert "not valid UTF-8" in crewboard("secret", "set", "SHOP", stdin=b"\xff").err
    assert (read_secrets(), crewboard("secret", "list", "--json").json) == ({"SHOP": "s3cret"}, ["SHOP"])
    crewboard("secret", "delete", "SHOP")
    assert read_secrets() == {}


def test_pause_and_resume_reach_an_agent_a_crew_the_writes_and_everything(crewboard, crew):
    for arguments, is_paused in [
        (("support", "billing"), lambda: Agent.objects.get(slug="billing").paused),
        (("support",), lambda: Crew.objects.get().paused),
        (("--writes",), lambda: not GlobalSettings.get_current().writes_enabled),
        ((), lambda: GlobalSettings.get_current().paused),
    ]:
        assert crewboard("pause", "--json", *arguments).json["paused"] is is_paused() is True
        assert crewboard("resume", *arguments, "--json").json["paused"] is is_paused() is False


def test_schema_is_json_for_editors(crewboard):
    assert crewboard("schema").json["required"] == ["crew", "agents"]
