"""Opening a report in Chromium as its readers do, and what must hold on any screen and on paper."""

PRINTED_WIDTH = 703
"""A4 within the report's margins, in CSS pixels."""
_FAULTS = """() => {
    const faults = [];
    if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const holder = texts.currentNode.parentElement, text = texts.currentNode.data.trim();
        if (!text || !holder.checkVisibility({ opacityProperty: true })) continue;
        const matrix = holder.getScreenCTM?.(), scale = matrix ? Math.hypot(matrix.a, matrix.b) : 1;
        if (parseFloat(getComputedStyle(holder).fontSize) * scale < 10.99) faults.push(`too small: ${text}`);
        if (text.includes("…")) faults.push(`cut short: ${text}`);
        const range = document.createRange();
        range.selectNode(texts.currentNode);
        const scrolls = !matchMedia("print").matches && innerWidth > 600 && holder.closest(".scroll");
        const mayScroll = scrolls && !(holder.closest("#exposed") && holder.cellIndex === 0);
        const box = range.getBoundingClientRect();
        if (!mayScroll && (box.right > innerWidth + 1 || box.left < -1)) faults.push(`off the page: ${text}`);
    }
    return faults;
}"""


def visit(browser, path, width=1280):
    """Open the page, and check that it needs nothing else, raises no complaint, and draws data in every chart."""
    context = browser.new_context(offline=True, viewport={"width": width, "height": 800})
    page, complaints, requests = context.new_page(), [], []
    page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    assert (complaints, requests) == ([], [path.as_uri()])
    for figure in page.locator("figure").all():
        marks = figure.locator(".role-mark.mark-symbol path, .role-mark.mark-line path, .role-mark image")
        assert marks.count(), figure.get_attribute("id")
        assert "NaN" not in figure.inner_html(), figure.get_attribute("id")
    return page


def faults_of(page):
    return page.evaluate(_FAULTS)


def faults_in_print(page):
    """Printing gives the charts no time to be drawn again, so they must fit as they are."""
    page.evaluate("addEventListener('resize', event => event.stopImmediatePropagation(), true)")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    return faults_of(page)
