"""What these tests' users type."""

PASSWORD = "correct horse battery"
NEW_PASSWORD = dict.fromkeys(["new_password1", "new_password2"], "another horse battery")


def joining(name, password=PASSWORD):
    return {"username": name, "password1": password, "password2": password}
