"""Executes a manual page's instructions, with a real shell and an HTTP client in place of a browser."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.docs.manual import INLINE, extract_code
from tests.support.loopback import find_free_port, wait_until

BACKGROUND_MARKER = "leave it running"


class TutorialRunner:
    """`crewboard` is the script to run under that name. Only the pages' ports are changed, to free ones."""

    def __init__(self, directory, crewboard, **environment):
        self.directory = directory
        self._shells = []
        self._ports = {"8000": find_free_port(), "8001": find_free_port()}
        self._variables = directory / "variables"
        self._variables.touch()
        self._preamble = f"""
            crewboard() {{
              if [ "$1" = serve ]; then set -- "$@" --port {self._ports["8000"]}; fi
              python3 "{crewboard}" "$@"
            }}
            . "{self._variables}"; set -aeu -o pipefail
        """
        excluded_names = ("CREWBOARD_HOME", "DJANGO_SETTINGS_MODULE", "PYTHONPATH")
        self._environment = {
            name: value for name, value in os.environ.items() if name not in excluded_names
        } | environment
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._environment |= {"HOME": str(directory), "PATH": path, "no_proxy": "127.0.0.1"}
        self.url = f"http://127.0.0.1:{self._ports['8000']}"
        self.browser = httpx2.Client(base_url=self.url, follow_redirects=True, trust_env=False, timeout=60)

    def run_section(self, page, heading):
        """Execute the code under `heading` in `page`.

        A `sh` block is run, a `text` block is expected output, and any other block is saved to the file that the
        preceding code span names.
        """
        section = [code for code in extract_code(page) if code.heading == heading]
        assert section, f"There is no code under “{heading}”."
        for code in section:
            text = re.sub(r"\b800[01]\b", lambda port: str(self._ports[port[0]]), code.text)
            if code.language == INLINE:
                name = text
            elif code.language == "sh":
                self.run_commands(text)
            elif code.language == "text":
                self.wait_for_output(text)
            else:
                (self.directory / name).write_text(text, encoding="utf-8")

    def run_commands(self, commands):
        log = self.directory / f"terminal-{len(self._shells)}.log"
        save_variables = f'export -p >"{self._variables}"'
        *first, last = commands.splitlines()
        lines = [*first, save_variables, last] if BACKGROUND_MARKER in last else [commands, save_variables]
        with log.open("w") as output:
            shell = subprocess.Popen(
                ["bash", "-c", "\n".join([self._preamble, *lines])],
                cwd=self.directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        shell.log = log
        shell.is_background = BACKGROUND_MARKER in last
        self._shells.append(shell)
        if "crewboard serve" in last:
            self.wait_for_output("Crewboard is at")
        elif not shell.is_background:
            assert shell.wait(300) == 0, f"{commands}\n{log.read_text()}"

    def wait_for_output(self, text):
        """Wait for `text` in the output of the last or a background command, and return it. `…` is a wildcard."""
        pattern = re.escape(text.strip()).replace("…", r".*")
        match = wait_until(lambda: re.search(pattern, self.read_output()), 120, lambda: f"{text}\n{self.read_output()}")
        return match[0]

    def read_output(self):
        running = [shell for shell in self._shells if shell.is_background]
        text = "\n".join(shell.log.read_text() for shell in {*running, self._shells[-1]})
        assert all(shell.poll() is None for shell in running), text
        return text

    def create_admin(self):
        """Create the first admin through the one-time link, and return the response."""
        link = self.wait_for_output(f"{self.url}/welcome/…")
        self.browser.get(link).raise_for_status()
        return self.submit_form(link, email="owner@example.com", password="a long enough phrase")

    def submit_form(self, address, **form):
        form["csrfmiddlewaretoken"] = self.browser.cookies["csrftoken"]
        return self.browser.post(address, data=form).raise_for_status()

    def close(self):
        self.browser.close()
        for shell in self._shells:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
