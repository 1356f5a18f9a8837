"""The page, in a real browser."""

import http.client
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import PIL.Image
import psutil
import pytest
from helpers import FILES
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("server")
    call = [sys.executable, "-m", "unweather", "demo", "--port", str(port)]
    environment = os.environ | {"TMPDIR": str(folder), "GRADIO_SERVER_NAME": "0.0.0.0"}
    with subprocess.Popen(call, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout.readline() == f"http://127.0.0.1:{port}\n"
            yield process, port
        finally:
            process.terminate()
    assert not list(folder.glob("unweather-*"))


def test_it_listens_on_loopback_and_answers_to_no_other_name(server):
    process, port = server
    sockets = psutil.Process(process.pid).net_connections()
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    for host, status in (("localhost", 200), ("photos.invalid", 400)):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/", headers={"Host": host})
        assert connection.getresponse().status == status
        connection.close()


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_a_photo_is_restored_compared_and_downloaded_whole(server, restorer, tmp_path):
    address, source = f"http://127.0.0.1:{server[1]}", FILES / "good" / "jpeg_all_metadata.jpg"
    broken = shutil.copy(FILES / "broken" / "truncated.jpg", tmp_path / "a & b.jpg")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        elsewhere = []
        page.route(
            lambda url: not url.startswith(address),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.goto(address)
        page.locator("input[type=file]").first.set_input_files(source)
        button = page.get_by_text("Download at full size")
        expect(page.get_by_test_id("slider")).to_be_visible()
        page.screenshot(path=tmp_path / "slider.png")
        with page.expect_download() as download:
            button.click()
        assert download.value.suggested_filename == "jpeg_all_metadata.restored.jpg"
        download.value.save_as(tmp_path / "page.jpg")

        page.get_by_role("tab", name="Priors").click()
        expect(page.get_by_text("orientations")).to_be_visible()
        page.screenshot(path=tmp_path / "priors.png")

        page.get_by_label("Clear").first.click()
        page.locator("input[type=file]").first.set_input_files(broken)
        # At this speed, the run that clearing began may see the new file, and say so too.
        expect(page.get_by_text("truncated or damaged JPEG").first).to_be_visible()
        page.screenshot(path=tmp_path / "broken.png")
        assert elsewhere == []

    restorer.restore_file(source, tmp_path / "command.jpg")
    with (
        PIL.Image.open(tmp_path / "page.jpg") as got,
        PIL.Image.open(tmp_path / "command.jpg") as own,
    ):
        assert got.info == own.info
        assert got.getexif()
        np.testing.assert_allclose(np.int16(got), np.int16(own), atol=3)
