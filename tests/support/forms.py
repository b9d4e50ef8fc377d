"""Reads a builder form from its page, submits it as a browser would, and parses a form's response."""

from html.parser import HTMLParser

import lxml.html


def parse_form_response(html):
    """Return the parts of a form's response fragment: its `message`, its `link`, and its `errors` by field."""
    root = lxml.html.fragment_fromstring(html, create_parent="div")
    error_elements = root.find_class("error")
    errors = {}
    for element in error_elements:
        errors.setdefault(element.get("data-field"), element.text_content())
    return {
        "html": html,
        "message": "\n".join(element.text_content() for element in error_elements or root.find_class("message")),
        "link": next(iter(root.xpath("p[@class='toast']/a/@href")), None),
        "errors": errors,
    }


class Form(HTMLParser):
    """`fields` has what the form with the id `editor` would send untouched, as lists by name."""

    def __init__(self, session, path):
        super().__init__()
        self.session = session
        self.path = path
        self.fields = {}
        self._is_in_editor = False
        self._template_depth = 0
        self._open_control = None
        self.feed(session.get(path))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self._template_depth += tag == "template"
        if tag == "form":
            self._is_in_editor = attrs.get("id") == "editor"
        if not self._is_in_editor or self._template_depth:
            return
        if tag in ("select", "textarea"):
            self._open_control = (tag, attrs["name"])
            self.fields[attrs["name"]] = [] if tag == "select" else [""]
        elif tag == "option" and ("selected" in attrs or not self.fields[self._open_control[1]]):
            self.fields[self._open_control[1]] = [attrs["value"]]
        elif tag == "input" and (attrs.get("type") not in ("checkbox", "radio") or "checked" in attrs):
            self.fields.setdefault(attrs["name"], []).append(attrs.get("value", "on" if "checked" in attrs else ""))

    def handle_data(self, data):
        if self._open_control and self._open_control[0] == "textarea":
            self.fields[self._open_control[1]] = ["\r\n".join(data.removeprefix("\n").splitlines())]

    def handle_endtag(self, tag):
        self._template_depth -= tag == "template"
        self._is_in_editor &= tag != "form"
        if tag in ("select", "textarea"):
            self._open_control = None

    def submit_form(self, changes=(), expect=302):
        """Post the form with `changes` applied to its fields. An empty list unchecks a checkbox."""
        return self.session.post(self.path, expect, **self.fields | dict(changes))

    def submit_and_get_errors(self, changes):
        return self.submit_form(changes, 400)["errors"]
