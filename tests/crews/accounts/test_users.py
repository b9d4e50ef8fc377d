"""Changing roles and deactivating users, and the credentials that this revokes."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from crews.accounts.actor import build_roles
from crews.accounts.models import User
from crews.accounts.services.invitations import accept_invitation, invite_user
from crews.accounts.services.keys import authenticate_credential, create_key
from crews.accounts.services.users import update_user
from crews.common.exceptions import ApplicationError, NotFoundError

EMAIL = "support@example.com"


def accept_link(link):
    return accept_invitation(link.split("/")[-2], "", "a long password")


@pytest.fixture
def admin(db):
    return User.objects.create(email=EMAIL, roles=build_roles("admin"))


@pytest.mark.parametrize("change", [{"active": False}, {"roles": {"*": "operator"}}, {"roles": {"support": "admin"}}])
def test_last_admin_cannot_be_demoted_or_deactivated(app, admin, change):
    app.apply_crew()
    User.objects.create(email="gone@example.com", roles=build_roles("admin"), is_active=False)
    assert "last installation admin" in app.put(f"people/{EMAIL}/", change, expect=409)["detail"]
    assert app.get("audit/?kind=person")["results"] == []
    app.put("people/gone@example.com/", {"active": True})
    assert app.put(f"people/{EMAIL}/", change).items() >= change.items()


def test_link_cannot_demote_the_last_admin(admin):
    with pytest.raises(ApplicationError, match="last installation admin"):
        accept_link(invite_user(EMAIL, build_roles("viewer")))


def test_concurrent_mutual_deactivation_leaves_one_admin(admin):
    other = User.objects.create(email="other@example.com", roles=build_roles("admin"))

    def deactivate_user(acting_user, target):
        try:
            update_user(acting_user.actor, target.email, active=False)
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(deactivate_user, admin, other), pool.submit(deactivate_user, other, admin)]
    assert {type(future.exception()) for future in futures} == {ApplicationError, type(None)}
    assert User.objects.filter(is_active=True).count() == 1


def test_older_link_undoes_neither_a_demotion_nor_a_deactivation(admin):
    user = User.objects.create(email="other@example.com", roles=build_roles("operator"))
    link = invite_user(user.email, build_roles("admin"))
    update_user(admin.actor, user.email, roles=build_roles("viewer"))
    assert accept_link(link).roles == build_roles("viewer")

    link = invite_user(user.email, None)
    update_user(admin.actor, user.email, active=False)
    with pytest.raises(NotFoundError):
        accept_link(link)
    with pytest.raises(ApplicationError, match="deactivated"):
        invite_user(user.email, None)


def test_links_and_keys_are_revoked_when_their_creator_loses_permissions(app, admin, crewboard):
    other = User.objects.create(email="other@example.com", roles=build_roles("admin"))
    keys = {role: create_key(f"their-{role}", build_roles(role), other.actor) for role in ("admin", "viewer")}
    links = [
        invite_user(admin.email, None, other.actor),
        invite_user("new@example.com", None, authenticate_credential(keys["admin"])),
    ]
    keys["successor"] = create_key("successor", build_roles("admin"), authenticate_credential(keys["admin"]))

    demoted = app.put(f"people/{other.email}/", {"roles": {"*": "operator"}})
    assert demoted["revoked_keys"] == ["successor", "their-admin"]
    assert [name for name, key in keys.items() if authenticate_credential(key)] == ["viewer"]
    assert [app.http.get(app.url + link).status_code for link in links] == [404, 404]

    same_name_actor = authenticate_credential(create_key("their-admin", build_roles("admin")))
    create_key("not theirs", build_roles("admin"), same_name_actor)
    assert crewboard("user", "deactivate", other.email, "--keep-keys", "--json").json["revoked_keys"] == []
    crewboard("user", "reactivate", other.email)
    assert crewboard("user", "deactivate", other.email).out.endswith(
        "\nRevoked the key their-viewer, which they made.\n"
    )
    assert [key["name"] for key in app.get("keys/")["results"]] == ["admin", "not theirs", "their-admin"]


def test_user_page_lists_the_users_keys_and_can_keep_them(admin, people):
    key = create_key("shop", build_roles("submitter"), admin.actor)
    visitor = people()
    page = visitor.get(f"/people/{EMAIL}/")
    assert "<strong>shop</strong>" in page
    assert re.search(r'hx-confirm="Deactivate [^"]*shop[^"]*"', page)
    visitor.post(f"/people/{EMAIL}/", expect=302, keep_keys="on", **{"roles.*": "viewer"})
    assert authenticate_credential(key)
    visitor.post(f"/people/{EMAIL}/deactivate/", expect=302)
    assert authenticate_credential(key) is None
    assert f"revoked the key shop, since {EMAIL} made it" in visitor.get("/audit/")


def test_invitation_that_would_revoke_a_key_is_rejected(admin):
    other = User.objects.create(email="other@example.com", roles=build_roles("admin"))
    key = create_key("shop", build_roles("submitter"), other.actor)
    with pytest.raises(ApplicationError, match="shop"):
        invite_user(other.email, build_roles("viewer"))
    assert accept_link(invite_user(other.email, build_roles("operator"))).roles == build_roles("operator")
    assert authenticate_credential(key)


def test_invitation_over_rest_is_listed_until_it_is_revoked(app):
    app.apply_crew()
    (error,) = app.post("invitations/", {"email": EMAIL, "roles": {"suport": "viewer"}}, expect=400)["errors"]
    assert (error["field"], "support" in error["message"]) == ("roles", True)
    link = app.post("invitations/", {"email": EMAIL, "roles": {"support": "operator"}})["link"]
    assert [invitation["roles"] for invitation in app.get("invitations/")["results"]] == [{"support": "operator"}]
    assert app.http.get(link).status_code == 200
    app.send_request("DELETE", f"invitations/{EMAIL}/")
    app.send_request("DELETE", f"invitations/{EMAIL}/", expect=404)
    assert app.http.get(link).status_code == 404


def test_commands_change_one_role_at_a_time_and_deactivate(app, admin, crewboard):
    app.apply_crew()
    email = User.objects.create(email="other@example.com", roles=build_roles("viewer")).email
    changed = crewboard("user", "role", email, "--role", "operator", "--crew", "support", "--json").json
    assert changed["roles"] == {"*": "viewer", "support": "operator"}
    assert crewboard("user", "role", email, "--none", "--json").json["roles"] == {"support": "operator"}
    assert "one of --role and --none" in crewboard("user", "role", email).err
    assert "No one has" in crewboard("user", "deactivate", "unknown@example.com").err
    assert "last installation admin" in crewboard("user", "deactivate", EMAIL).err
    assert crewboard("user", "deactivate", email).status == 0
    assert crewboard("user", "list", "--json").json == app.get("people/")["results"]
    assert "other@example.com    deactivated" in crewboard("user", "list").out
