"""The server of `dgtune ui`, behind an unreachable `http_proxy`: its pages, the model registry, and retries."""

import json
import os
import signal
import subprocess
import threading
import urllib.request
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import open_browser_page
from helpers import assert_mlflow_matches_records, create_toy_arrays, get_free_port, wait_until, write_sweep
from in_process import run_in_process
from mlflow import MlflowClient
from playwright.sync_api import expect

import dgtune
from dgtune.tracking.address import TrackingAddress


def create_proxy_variables():
    return {"http_proxy": f"http://127.0.0.1:{get_free_port()}", "no_proxy": "", "NO_PROXY": ""}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Yield the server's URL and the links that `dgtune ui` prints."""
    out = tmp_path_factory.mktemp("ui") / "my sweep? #1 (50%)"
    write_sweep(out, domains=("+90%", "-90%", "x"), test_domains=("+90%", "x"), trials=2, steps=2)
    dgtune.write_report(out)
    environment = os.environ | create_proxy_variables()
    with subprocess.Popen(["dgtune", "ui", out], stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            links = dict(line.strip().split(": ", 1) for line in islice(process.stdout, 5))
            yield links["Picks"].partition("/#")[0], links
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def unreachable_proxy(monkeypatch):
    for name, value in create_proxy_variables().items():
        monkeypatch.setenv(name, value)


def follow_description_link(page, name):
    """MLflow opens these links in a new tab, which would load its scripts again."""
    page.goto(page.get_by_role("link", name=name, exact=True).first.evaluate("link => link.href"))


def expect_columns(page, *names):
    for name in names:
        expect(page.locator(".ag-header").get_by_text(name, exact=True).first).to_be_in_viewport()


def test_home_page_and_links_lead_to_the_views_and_a_comparison(server):
    url, links = server
    assert list(links) == ["Picks", "Trials", "accuracy beside ce-mmd", "Leaderboard", "Summary"]
    with open_browser_page() as page:
        page.set_viewport_size({"width": 1920, "height": 1080})
        page.goto(url)
        page.get_by_role("link", name="my sweep?").first.click()
        # The Assistant panel is open by default, and covers 400 pixels of the table.
        page.get_by_role("button", name="Close", exact=True).last.click()
        follow_description_link(page, "Picks")
        expect_columns(page, "rule", "algorithm", "backbone", "test_domain", "seed", "selected_test_accuracy")
        for rule in ("accuracy", "ce-mmd"):
            link = page.get_by_role("link", name=f"{rule}: toy ERM, test +90%, seed 0", exact=True)
            page.get_by_role("row").filter(has=link).get_by_role("checkbox").check()
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
        page.goto(links["Trials"])
        expect(page.get_by_role("link", name="trial 1: toy ERM")).to_have_count(2)
        expect_columns(page, "algorithm", "selected_loss", "lr", "weight_decay")
        page.goto(links["accuracy beside ce-mmd"])
        expect(page.get_by_text("ce-mmd: toy ERM, test +90%, seed 0").first).to_be_visible()
        page.goto(links["Leaderboard"])
        expect(page.get_by_role("link", name=": toy ERM")).to_have_count(2)
        expect_columns(page, "winner")
        page.goto(links["Summary"])
        expect(page.get_by_text("Best model for toy: ERM on mlp").first).to_be_visible()
        follow_description_link(page, "Report")
        expect(page.frame_locator("iframe").locator("#selections tbody tr").first).to_contain_text("accuracy")


def test_exported_model_is_registered_and_served(server, toy, tmp_path, monkeypatch, unreachable_proxy):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server[0])
    run_in_process(dataset=str(toy), test_domain="d", trials=1, steps=20, eval_every=10, out=str(tmp_path / "sweep"))
    exported = dgtune.export(tmp_path / "sweep", tmp_path / "model", register="toy")
    client = MlflowClient(server[0], registry_uri=server[0])
    run = client.get_run(client.get_model_version("toy", "1").run_id)
    assert (exported.model_uri, run.info.run_name) == ("models:/toy/1", "ce-mmd: toy ERM, test d, seed 0")
    baseline_runs = client.search_runs([run.info.experiment_id], "tags.kind = 'baseline'")
    assert {run.data.params["algorithm"] for run in baseline_runs} == {"majority baseline", "linear baseline"}

    inputs, port = create_toy_arrays()["x"][:20].astype(np.float32), get_free_port()
    command = ["mlflow", "models", "serve", "-m", exported.model_uri, "--env-manager", "local", "--port", str(port)]
    with subprocess.Popen(command, process_group=0) as process:
        try:
            address = TrackingAddress(f"http://127.0.0.1:{port}")
            wait_until(lambda: process.poll() is not None or not address.get_connection_error(), "the model server")
            body = json.dumps({"inputs": inputs.tolist()}).encode()
            request = urllib.request.Request(f"{address.uri}/invocations", body, {"Content-Type": "application/json"})
            with urllib.request.build_opener().open(request) as response:
                labels = [row["label"] for row in json.load(response)["predictions"]]
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert labels == list(map(str, dgtune.load(tmp_path / "model").predict(inputs)))


def test_sync_retries_429_and_503(server, tmp_path, monkeypatch, command, unreachable_proxy):
    pending_errors = {"/health": 503, "/experiments/create": 429, "/runs/create": 503, "/runs/log-batch": 429}

    class OverloadedGateway(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = pending_errors.pop(self.path.removeprefix("/api/2.0/mlflow"), None), b""
            if status is None:
                connection = HTTPConnection(urlsplit(server[0]).netloc)
                connection.request(self.command, self.path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                status, content = response.status, response.read()
                connection.close()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = forward_request

    out = write_sweep(tmp_path / "sweep", test_domains=["a"], trials=1, steps=2)
    (out / "sweep.json").write_text((out / "sweep.json").read_text().replace("0" * 32, "1" * 32))
    with HTTPServer(("127.0.0.1", 0), OverloadedGateway) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{gateway.server_port}")
        status, _, error_output = command("sync", out)
        gateway.shutdown()
    assert (status, pending_errors) == (0, {}), error_output
    assert_mlflow_matches_records(out, server[0])
