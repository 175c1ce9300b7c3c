"""Files in the page: the tree, saving, two tabs, import and export."""

import pytest
from playwright.sync_api import expect

from tests.playground.projects import write
from tests.playground.workspaces.visitor import unzipped, zipped

LINES = "one = 1\ntwo = 2\nthree = 3\n"
SAVES = "**/workspaces/*/files/*"


def cut_off(tab):
    tab.page.route("**/workspaces/**", lambda route: route.abort())


def test_files_are_made_renamed_found_and_deleted_by_keyboard(person):
    tab = person.open({"a.py": LINES})
    names = tab.page.get_by_role("treeitem")
    tab.button("New file").press("Enter")
    tab.type("../b.py\n")
    expect(tab.at("dialog[open] .problem")).to_contain_text("not a plain relative path")
    tab.press("ControlOrMeta+A")
    tab.type("pkg/b.py\n")
    expect(tab.page.get_by_label("Code editor, pkg/b.py")).to_be_focused()
    tab.type("b = 1")

    tab.press("ControlOrMeta+Shift+E")
    tab.press("ArrowLeft")
    tab.press("F2")
    tab.type("src\n")
    expect(names).to_have_text(["src", "b.py", "a.py"])
    assert tab.stored("src/b.py") == "b = 1"

    tab.press("ControlOrMeta+P")
    tab.type("a.p\n")
    tab.expect_text(LINES)
    tab.press("ControlOrMeta+Shift+E")
    tab.press("Delete")
    tab.button("Delete", "dialog[open]").press("Enter")
    expect(tab.at("#tabs [role=tab]")).to_have_text(["b.py"])

    tab.reload()
    expect(names).to_have_text(["src", "b.py"])
    assert tab.text == "b = 1"


def test_typing_survives_a_lost_answer_an_outage_and_a_reload(person):
    tab = person.open({"a.py": LINES})
    tab.page.route(SAVES, lambda route: (route.fetch(), route.abort()))  # made, but not answered
    tab.go_to(1)
    tab.type("0")
    expect(tab.at("#saving")).to_have_text("Kept in this browser")
    tab.type("7")

    tab.page.close(run_before_unload=True)
    tab = person.open()

    tab.expect_text(LINES.replace("1", "107"))
    assert tab.stored("a.py") == tab.text
    cut_off(tab)
    tab.go_to(2)
    tab.type("0")
    expect(tab.at("#saving")).to_have_text("Kept in this browser")
    tab.page.unroute_all()
    assert tab.stored("a.py") == "one = 107\ntwo = 20\nthree = 3\n"


def type_in_two_tabs(person, first_lines, second_lines):
    """The second tab types without having heard of the first one's change."""
    first, second = person.open({"a.py": LINES}), person.open()
    cut_off(second)
    for tab, lines, digit in [(first, first_lines, "0"), (second, second_lines, "7")]:
        for line in lines:
            tab.go_to(line)
            tab.type(digit)
    first.expect_saved()
    second.page.unroute_all()
    return first, second


def test_two_tabs_changes_to_different_lines_are_both_kept(person):
    first, second = type_in_two_tabs(person, [1], [3])

    expect(second.at("#toasts")).to_contain_text("It now has both changes")
    for tab in (first, second):
        tab.expect_text("one = 10\ntwo = 2\nthree = 37\n")


@pytest.mark.parametrize(
    ("choice", "line"),
    [
        ("Keep mine", "two = 27"),
        ("Take theirs", "two = 20"),
        ("Keep both", "<<<<<<< yours\ntwo = 27\n=======\ntwo = 20\n>>>>>>> other tab"),
    ],
)
def test_two_tabs_changes_to_one_line_wait_for_a_choice_about_that_line(person, choice, line):
    first, second = type_in_two_tabs(person, [1, 2], [2, 3])
    expect(second.at("#file-problem")).to_contain_text("Another tab changed the same lines")
    second.reload()
    second.button("Compare").click()
    expect(second.at("dialog[open] :is(del, ins)")).to_have_text(["two = 20", "two = 27"])
    assert "two = 20\n" in first.stored("a.py")

    second.button(choice, "dialog[open]").click()

    for tab in (first, second):
        tab.expect_text(f"one = 10\n{line}\nthree = 37\n")


def test_a_file_that_is_deleted_under_a_typist_comes_back(person):
    tab = person.open({"a.py": LINES})
    cut_off(tab)
    tab.go_to(1)
    tab.type("0")
    person.call("DELETE", f"{tab.workspace}/files", {"path": "a.py"})
    tab.page.unroute_all()

    expect(tab.at("#toasts")).to_contain_text("Your text is in a.py")
    assert tab.stored("a.py") == LINES.replace("1", "10")


def test_a_workspace_that_is_deleted_elsewhere_says_so_and_keeps_its_text_in_sight(person):
    tab = person.open({"a.py": LINES})

    person.call("DELETE", f"{tab.workspace}/")

    expect(tab.at("#banner")).to_contain_text("Workspace gone")
    assert tab.text == LINES


def test_a_character_that_the_encoding_lacks_is_not_dropped(person):
    tab = person.open({"a.py": b"# coding: latin-1\n# caf\xe9"})
    tab.go_to(2)
    tab.type("漢")
    expect(tab.at("#file-problem")).to_contain_text("lacks the '漢' in line 2")

    tab.button("Save as UTF-8").click()

    tab.expect_text("# coding: utf-8\n# café漢")
    tab.expect_saved()
    assert person.exported(tab.workspace) == {"a.py": tab.text.encode()}


def test_a_wrong_guess_at_an_encoding_is_corrected_and_line_endings_outlast_an_empty_file(person):
    text = "# où est l'été\nprice = 3\n"
    content = text.replace("\n", "\r\n").encode("cp1252")
    tab = person.open({"a.txt": content, "b.txt": text.encode("utf-16-le")})
    tab.at("#encoding").click()
    tab.page.get_by_role("radio", name="CP1252 Western European # où est l'été").check()
    tab.button("Reopen").click()
    tab.expect_text(text)
    expect(tab.at("#encoding")).to_have_text("CP1252")

    tab.press("ControlOrMeta+A")
    tab.press("Delete")
    assert tab.stored("a.txt") == ""
    tab.press("ControlOrMeta+Z")
    tab.expect_saved()
    assert person.exported(tab.workspace)["a.txt"] == content

    tab.open_file("b.txt")
    tab.button("Open as text").click()
    tab.page.get_by_label("UTF-16-LE").check()
    tab.button("Reopen").click()
    expect(tab.at("#editor")).to_contain_text("où est l'été")


def test_delete_after_a_rename_offers_what_was_renamed(person):
    tab = person.open({"a.py": LINES, "docs/b.md": "", "src/c.py": "", "z.py": ""})
    for old, new in [("z.py", "y.py"), ("src/", "tools/lib/")]:
        tab.page.get_by_role("tree").get_by_title(old, exact=True).click()
        tab.button("Rename the selected file or folder").click()
        tab.at("dialog[open] input").fill(new.rstrip("/"))
        tab.press("Enter")
        expect(tab.page.get_by_role("tree").get_by_title(new, exact=True)).to_be_focused()

        tab.press("Delete")

        expect(tab.at("dialog[open] h2")).to_have_text(f"Delete {new.rstrip('/')}?")
        tab.press("Escape")


def test_a_workspace_that_is_asked_for_twice_is_made_once(person):
    tab = person.open({"a.py": LINES})
    tab.at("#switch").click()
    tab.button("New workspace").dblclick()
    tab.at("dialog[open] form").evaluate("(form) => [form.requestSubmit(), form.requestSubmit()]")
    expect(tab.at("#no-file")).to_be_visible()
    tab.at("#intro [data-example=refactor]").dblclick()
    expect(tab.at("#workspace-name")).to_have_text("Shopping cart")

    made = [one["name"] for one in person.call("GET", "")["workspaces"]]
    assert made == ["Shopping cart", "Untitled", "Imported"]


def test_a_folder_goes_in_and_comes_out_as_a_zip_and_a_patch(person, tmp_path):
    files = {"cart.py": "\ufeffone = 1\r\ntwo = 2\r\n", "logo.png": "\0\1"}
    folder = write(tmp_path / "shop", files | {".venv/x.py": "", ".git/HEAD": ""})
    tab = person.open({"a.py": ""})

    tab.at("#pick-folder").set_input_files(folder)
    report = tab.page.get_by_role("dialog", name="Imported 2 files")
    expect(report.locator("code")).to_have_text([".git/", ".venv/", "logo.png"])
    tab.button("Done").click()
    tab.go_to(2)
    tab.type("0")

    def download(label):
        tab.button("Import or export").click()
        with tab.page.expect_download() as started:
            tab.page.get_by_role("button", name=label).click()
        return started.value.suggested_filename, started.value.path().read_bytes()

    name, content = download("Download a zip")
    assert name == "shop.zip"
    assert unzipped(content) == {p: t.replace("2", "20").encode() for p, t in files.items()}
    assert download("Download a patch")[1].endswith(b"-two = 2\r\n+two = 20\r\n")
    tab.open_file("logo.png")
    expect(tab.at("#not-text")).to_be_visible()


def test_dropped_files_join_the_workspace_and_a_zip_opens_its_own(person):
    tab = person.open({"a.py": LINES})
    dropped = tab.page.evaluate_handle(
        """() => {
            const transfer = new DataTransfer();
            for (const name of ["b.py", "a.py"]) transfer.items.add(new File(["b = 1"], name));
            return transfer;
        }"""
    )
    tab.at("#editor").dispatch_event("drop", {"dataTransfer": dropped})
    expect(tab.at("dialog[open] li")).to_contain_text("the workspace has a file of this name")
    tab.button("Done").click()
    assert person.exported(tab.workspace) == {"a.py": LINES.encode(), "b.py": b"b = 1"}

    def pick(files):
        archive = {"name": "shop.zip", "mimeType": "application/zip", "buffer": zipped(files)}
        tab.at("#pick-zip").set_input_files(archive)

    pick({"../c.py": ""})
    expect(tab.at(".toast.problem")).to_contain_text("leads out of the workspace")
    pick({"c.py": "c = 1"})
    expect(tab.at("#workspace-name")).to_have_text("shop")
    tab.wait_until_open()
    assert tab.text == "c = 1"


def test_workspaces_are_made_renamed_and_deleted(person):
    tab = person.open({"a.py": LINES})
    tab.at("#switch").click()
    tab.button("New workspace").click()
    tab.type("Mine\n")
    expect(tab.at("#no-file")).to_be_visible()

    tab.at("#switch").click()
    tab.button("Rename Mine").click()
    tab.type("Ours\n")
    expect(tab.page).to_have_title("Ours · Hotloop")
    tab.button("Delete Ours").click()
    tab.button("Delete").click()

    expect(tab.at("#workspace-name")).to_have_text("Imported")
    assert len(person.call("GET", "")["workspaces"]) == 1


def test_any_text_can_be_rewritten_into_any_other_and_undone(person):
    wrong = person.open({"a.py": ""}).page.evaluate(
        """async () => {
            const { rewrite } = await importModule("editor/rewrite.js");
            const { merge } = await importModule("diff/hunks.js");
            let seed = 1;
            const pick = (n) => (seed = (seed * 48271) % 2147483647) % n;
            const line = () => ["", "", "a", " a", "b = 1", "def f():", "🚀"][pick(7)];
            const text = () => Array.from({ length: pick(9) }, line).join("\\n");
            const cases = Array.from({ length: 1500 }, () => [text(), text(), text()]);
            return cases.filter(([a, b, c]) => {
                const session = ace.createEditSession(a);
                rewrite(session, b);
                const made = session.getValue();
                session.getUndoManager().undo(session);
                const join = (top, bottom) => `${top}\\nthe one line between the two\\n${bottom}`;
                const merged = merge(join(a, "x"), join(b, "x"), join(a, `x${c}`));
                return made !== b || session.getValue() !== a || merge(a, b, b).text !== b
                    || merged.text !== join(b, `x${c}`);
            });
        }"""
    )
    assert wrong == []
