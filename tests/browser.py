"""Drives headless Chromium through the launcher. MPIMR_SCREENSHOTS names a folder for pictures."""

import os
import shutil
from pathlib import Path

from harness import until
from https_proxy import HOST
from web_harness import add_user

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server
    --window-size=1200,900
"""


class Visitor:
    """One user, with a browser of their own."""

    def __init__(self, name, url):
        from selenium import webdriver

        browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
        assert browser and driver, "install chromium and chromium-driver"
        self.name, self.url, self.downloads = name, url, Path(f"{name}-downloads").resolve()
        options = webdriver.ChromeOptions()
        options.binary_location = browser
        for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        rules = f"MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        options.add_argument(f"--host-resolver-rules={rules}")
        options.accept_insecure_certs = True  # the proxy signs its own
        options.add_experimental_option(
            "prefs", {"download.default_directory": str(self.downloads)}
        )
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.implicitly_wait(20)

    def sign_in(self):
        self.token = add_user(self.name)
        self.go(f"/login#{self.token}")
        self.click("#sign-in")
        self.sees("#user", self.name)

    def use_screen(self, width, height, mobile=False):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": mobile}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def go(self, path):
        self.driver.get(self.url + path)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def text(self, selector, framed=False):
        """Of the page, or of the report in it. Empty if there is no such element."""
        page = "document" + ".querySelector('iframe:not(.loading)')?.contentDocument" * framed
        script = f"return {page}?.querySelector(arguments[0])?.textContent ?? ''"
        return self.driver.execute_script(script, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.driver.execute_script(script, selector)

    def visible(self):
        """All the text that is displayed, in the page and in its report."""
        report = "document.querySelector('iframe:not(.loading)')?.contentDocument.body?.innerText"
        return self.driver.execute_script(f"return document.body.innerText + {report}")

    def value(self, selector):
        return self.find(selector).get_attribute("value")

    def sees(self, selector, text, framed=False):
        until(lambda: text in self.text(selector, framed))

    def fill(self, **fields):
        for name, value in fields.items():
            field = self.find(f"[name='{name.replace('job_', 'job.')}']")
            field.clear()
            field.send_keys(value)

    def start(self, job, **fields):
        self.go(f"/new/{job}")
        self.fill(**fields)
        self.click("#start")
        self.find("#status")

    def send(self):
        """Clicks Start, and waits for the next page."""
        self.driver.execute_script("window.isOld = true")
        self.click("#start")
        loaded = "return !window.isOld && document.readyState == 'complete'"
        until(lambda: self.driver.execute_script(loaded))

    def pick(self, *names):
        """Opens the picker, and clicks what has these names."""
        self.click("[data-browse=inputs]")
        for name in names:
            path = (
                f"//dialog[@open]//button[.//text()='{name}'][not(@hidden or ancestor::*[@inert])]"
            )
            self.driver.find_element("xpath", path).click()

    def download(self, name):
        self.click(".download")
        until((self.downloads / name).exists)
        return self.downloads / name

    def photograph(self, name):
        if folder := os.environ.get("MPIMR_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}.png")
