"""One-time links that set a password."""

import pytest
from django.utils import timezone

from crews.accounts.actor import build_roles
from crews.accounts.models import Invitation
from crews.accounts.services.invitations import accept_invitation, invite_first_admin, invite_user
from crews.common.exceptions import NotFoundError

EMAIL = "support@example.com"


def accept_link(link, email="", password="a long password"):
    return accept_invitation(link.split("/")[-2], email, password)


def test_first_admin_links_create_only_one_admin(db):
    first, second = invite_first_admin(), invite_first_admin()
    assert accept_link(first, " Support@Example.com").actor.has_permission("configure")
    assert invite_first_admin() is None
    for link in (first, second):
        with pytest.raises(NotFoundError):
            accept_link(link, "other@example.com")


def test_first_admin_link_is_invalid_once_an_invited_admin_exists(db):
    first_admin_link = invite_first_admin()
    accept_link(invite_user(EMAIL, build_roles("admin")))
    with pytest.raises(NotFoundError):
        accept_link(first_admin_link, EMAIL)


@pytest.mark.parametrize("roles", [build_roles("admin"), build_roles("operator", ["support"])])
def test_password_link_keeps_the_users_roles(db, roles):
    accept_link(invite_user(EMAIL, roles))
    user = accept_link(invite_user(EMAIL, None), password="another password")
    assert (user.roles, user.check_password("another password")) == (roles, True)


def test_link_is_invalid_once_replaced_or_expired(db):
    replaced, latest = invite_user(EMAIL, None), invite_user(EMAIL, None)
    with pytest.raises(NotFoundError):
        accept_link(replaced)
    Invitation.objects.update(expires_at=timezone.now())
    with pytest.raises(NotFoundError, match="expired"):
        accept_link(latest)
