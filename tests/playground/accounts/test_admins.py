"""No page of Users can leave an installation without somebody who manages users."""

import pytest
from django.contrib.auth.models import User

from tests.playground.accounts.people import PASSWORD

USERS = "/admin/auth/user/"
RIGHTS = dict.fromkeys(["is_active", "is_staff", "is_superuser"], True)


@pytest.fixture
def root(ada, client):
    client.force_login(user := User.objects.create_superuser("root"))
    return user


def give_up(client, user, way):
    if way in RIGHTS:
        return client.post(f"{USERS}{user.id}/change/", RIGHTS | {way: ""}, follow=True)
    if way == "delete":
        return client.post(f"{USERS}{user.id}/delete/", {"post": "yes"}, follow=True)
    form = {"action": "delete_selected", "_selected_action": user.id, "post": "yes"}
    return client.post(USERS, form, follow=True)


@pytest.mark.parametrize("way", [*RIGHTS, "delete", "delete selected"])
def test_the_last_admin_stays_until_there_is_another(client, root, way):
    User.objects.create_superuser("admin")  # as `hotloop up` does
    User.objects.create_superuser("other", password=PASSWORD, is_active=False)
    assert "nobody would be left" in give_up(client, root, way).text
    assert root in User.objects.filter(**RIGHTS)
    User.objects.update(is_active=True)
    give_up(client, root, way)
    assert root not in User.objects.filter(**RIGHTS)


def test_all_the_admins_cannot_be_deleted_at_once(client, root):
    both = [root.id, User.objects.create_superuser("other", password=PASSWORD).id]
    client.post(USERS, {"action": "delete_selected", "_selected_action": both, "post": "yes"})
    assert User.objects.filter(**RIGHTS).count() == 2
