import pytest

from nightcrew.chats.services.mail import split_reply
from tests.support.apps.mail import PASSWORD
from tests.support.dovecot import letter
from tests.support.model import call


@pytest.fixture
def mail(connect):
    return connect("mail")


def test_results_come_as_text_and_html_with_files_in_a_thread_for_each_job(crew, model, mail):
    (crew.work / "sums.csv").write_text("a,b\n")
    model.follows(call("attach_file", path="sums.csv"), "**Grüße** <script> ![x](http://a.example/x.png)")
    for name in ("one", "two"):
        crew(
            "cron",
            "add",
            "--name",
            name,
            "--schedule",
            "@yearly",
            "--prompt",
            "Go",
            "--output",
            "notify:mail",
            "--workdir",
            crew.work,
        )
    mail.refusals = ["451 Try again later"]
    for name in ("one", "one", "two"):
        crew("cron", "run", name)
    first, second, other = (each.raw for each in mail.shown)
    assert first["References"] == second["References"] != other["References"]
    assert (first["Subject"], second["Subject"], first["Message-ID"] == second["Message-ID"]) == ("one", "one", False)
    html = first.get_body(("html",)).get_content()
    assert "<strong>Grüße</strong> &lt;script&gt;" in html and "<img" not in html
    assert [(file.get_filename(), file.get_payload(decode=True)) for file in first.iter_attachments()] == [
        ("sums.csv", b"a,b\n")
    ]


def test_a_wrong_password_is_told_and_not_shown(crew, mail):
    crew.configure(channels={"mail": mail.settings | {"smtp_url": mail.settings["smtp_url"].replace("#1", "#2")}})
    ran = crew("channels", "test")
    assert ran.code == 1 and "535" in ran.out + ran.err and PASSWORD[:-1] not in ran.out + ran.err


def test_only_a_persons_reply_with_their_own_secret_decides(crew, model, mail, serving):
    (crew.path / "personas/default.toml").unlink()
    crew.configure(
        channels={"mail": mail.settings | {"to": [mail.owner, mail.stranger]}}, approvals={"notify": "notify:mail"}
    )
    model.follows(call("shell_exec", command="touch .made"), "Done.")
    crew("run", "Go")
    ours, theirs = sorted(mail.shown, key=lambda each: each.place)
    mail.mailbox.receive(letter("Re: x", "Approve", mail.owner), ours.raw)
    mail.write("Approve", to=ours, In_Reply_To=f"<nightcrew.{'0' * 32}@example.com>", References=None)
    mail.write("Approve", to=theirs)  # whoever got that mail can write any From line
    mail.write("Approve", to=ours, Auto_Submitted="auto-replied")
    mail.write("Approve", to=ours, Return_Path="<>")
    mail.write("> Approve\n\nWhat is this?", to=ours)
    with serving():
        mail.write("Deny: not today", to=mail.said("Nothing was decided"))
        mail.said("Denied.")
        crew.run_with("succeeded")
    assert "not today" in model.last.results[0]
    assert "Approve" not in "".join(model.last.of("user"))
    assert (len(mail.shown), mail.mailbox.read_marks()) == (4, [])


@pytest.mark.parametrize(
    "added",
    [
        "On Mon, Jan 5, 2026 at 7:00 AM Crew <crew@example.com> wrote:\n\n> Approve\n>\n",
        "On Mon, Jan 5, 2026 at 7:00 AM Crew <crew@example.com>\nwrote:\n> Approve",
        "Am 05.01.26 um 07:00 schrieb Crew:\n> Approve\n\n-- \nAnn\nSales",
        "Sent from my iPhone\n\n> On 5 Jan 2026, at 07:00, Crew wrote:\n> Approve",
        "-----Original Message-----\nFrom: Crew\n\nApprove",
        "________________________________\nFrom: Crew\nSent: Monday\n\nApprove",
        "---\n\n**From:** Crew  \n**Sent:** Monday\n\nApprove",
    ],
)
def test_what_a_mail_program_adds_is_not_the_persons_words(added):
    words, quote = split_reply(f"No.\nNot now.\n\n{added}")
    assert (words, "Approve" in quote) == ("No.\nNot now.", True)
