import pytest
from django.contrib.auth.models import User

from tests.playground.accounts.people import PASSWORD


@pytest.fixture
def ada(db, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # a quick one
    return User.objects.create_user("ada", password=PASSWORD, is_staff=True)
