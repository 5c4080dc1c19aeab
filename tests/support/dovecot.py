"""A real Dovecot on loopback. Any user name logs in with PASSWORD, and has a mailbox of its own."""

import grp
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from imapclient import IMAPClient

from tests.support.crew import absent

PASSWORD = "open-sesame-42"
CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl = no
disable_plaintext_auth = no
auth_failure_delay = 0
first_valid_uid = 1
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
mail_location = maildir:~/Maildir
mail_fsync = never
mail_max_userip_connections = 500
default_process_limit = 400
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail/%u
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
}}
"""


def letter(subject="Hello", body="How are you?", sender="ann@example.com", files=(), **headers):
    """`files` holds (name, media type, bytes). A header is named as in `In_Reply_To`."""
    message = EmailMessage()
    usual = {"From": sender, "To": "crew@example.com", "Subject": subject, "Date": formatdate()}
    for name, value in (usual | {"Message_ID": make_msgid(domain="example.com")} | headers).items():
        if value is not None:
            message[name.replace("_", "-")] = value
    message.set_content(body)
    for name, media_type, data in files:
        message.add_attachment(data, *media_type.split("/"), filename=name)
    return message


class Dovecot:
    def __enter__(self):
        self._program = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin") or absent("Dovecot")
        self._folder = Path(tempfile.mkdtemp(prefix="nightcrew-imap-"))
        self._folder.chmod(0o755)
        user = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")  # it keeps no mail as root
        (self._folder / "mail").mkdir()
        os.chown(self._folder / "mail", user.pw_uid, user.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        config = CONFIG.format(folder=self._folder, port=self.port, password=PASSWORD, **names)
        (self._folder / "dovecot.conf").write_text(config)
        self._users = itertools.count()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self):
        command = [self._program, "-F", "-c", self._folder / "dovecot.conf"]
        self._process = subprocess.Popen(command, start_new_session=True)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        raise RuntimeError("Dovecot did not start.")

    def stop(self):
        os.killpg(self._process.pid, signal.SIGKILL)  # a gentle stop leaves open sessions running
        self._process.wait()
        (self._folder / "run" / "master.pid").unlink(missing_ok=True)

    @contextmanager
    def stopped(self):
        try:
            self.stop()
            yield
        finally:
            self.start()

    def new_account(self):
        return Account(self.port, f"user{next(self._users)}@example.com")


class Account:
    def __init__(self, port, address):
        self.port, self.address = port, address
        self.url = f"imap://{address}:{PASSWORD}@127.0.0.1:{port}"

    @contextmanager
    def client(self):
        with IMAPClient("127.0.0.1", self.port, ssl=False) as client:
            client.login(self.address, PASSWORD)
            yield client

    def receive(self, *messages, folder="INBOX"):
        """Each is an EmailMessage, or bytes."""
        with self.client() as client:
            if not client.folder_exists(folder):
                client.create_folder(folder)
            for message in messages:
                client.append(folder, bytes(message))

    def read_marks(self, folder="INBOX"):
        with self.client() as client:
            client.select_folder(folder, readonly=True)
            return client.search("SEEN")

    def renumber(self, folder):
        """Make the folder anew with the same mails in another order, as a move to another server does."""
        with self.client() as client:
            client.select_folder(folder, readonly=True)
            mails = [parts[b"BODY[]"] for parts in client.fetch(client.search(), ["BODY.PEEK[]"]).values()]
            client.unselect_folder()
            client.delete_folder(folder)
        self.receive(*reversed(mails), folder=folder)
