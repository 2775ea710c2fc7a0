"""The HTML report of a sweep."""

REPORT_FILE = "report.html"
