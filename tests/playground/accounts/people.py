"""What these tests' users type."""

PASSWORD = "correct horse battery"


def joining(name, password=PASSWORD):
    return {"username": name, "password1": password, "password2": password}
