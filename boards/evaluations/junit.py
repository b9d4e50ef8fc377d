"""A report as JUnit XML, which CI systems show as tests."""

import re
from xml.etree import ElementTree

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from boards.evaluations.choices import CaseOutcome
from boards.evaluations.serializers import EvaluationReport

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render_junit_xml(report: EvaluationReport) -> str:
    suite_name = f"{report['crew']}: {report['name']}"
    suite = ElementTree.Element("testsuite", name=suite_name, tests=str(len(report["cases"])))
    for case in report["cases"]:
        names = {"classname": f"{report['crew']}.{case['type']}", "name": case["name"]}
        element = ElementTree.SubElement(suite, "testcase", names, time=f"{case['seconds']:.3f}")
        if case["outcome"] != CaseOutcome.PASSED:
            kind = "failure" if case["outcome"] in (CaseOutcome.FAILED, CaseOutcome.FLAKY) else "error"
            trace = "\n".join(f"{line['sentence']} {line['detail']}".strip() for line in case["trace"])
            ElementTree.SubElement(element, kind, message=" ".join(case["problems"]), type=case["outcome"]).text = trace
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("errors", str(len(suite.findall("*/error"))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    return _INVALID_XML_CHARACTERS.sub("\ufffd", ElementTree.tostring(suites, encoding="unicode"))


def build_junit_response(report: EvaluationReport) -> HttpResponse:
    disposition = content_disposition_header(True, f"{report['crew']}-evaluation-{report['id']}.xml")
    headers = {"Content-Disposition": disposition}
    return HttpResponse(render_junit_xml(report), "application/xml; charset=utf-8", headers=headers)
