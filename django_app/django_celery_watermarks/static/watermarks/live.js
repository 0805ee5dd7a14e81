// Keeps #wm-live up to date by asking for the same page again.
"use strict";
{
  const EVERY_MS = 2000;
  const PATIENCE_MS = 30000;
  const live = document.getElementById("wm-live");

  // Only what differs is touched, so that focus, a selection and a click under way survive.
  function update(shown, fresh) {
    if (shown.isEqualNode(fresh)) {
      return;
    }
    const alike = shown.nodeName === fresh.nodeName && shown.dataset?.key === fresh.dataset?.key;
    // A button is never reused, or a click that began on Pause could end on Resume.
    if (!alike || !shown.children || shown.nodeName === "BUTTON") {
      shown.replaceWith(fresh);
      return;
    }
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) {
        shown.removeAttribute(name);
      }
    }
    for (const { name, value } of fresh.attributes) {
      shown.setAttribute(name, value);
    }
    const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
    if (before.length === after.length) {
      before.forEach((child, at) => update(child, after[at]));
    } else {
      shown.replaceChildren(...after);
    }
  }

  async function refresh() {
    if (live.querySelector("[data-final]")) {
      return;
    }
    if (!document.hidden) {
      let fresh = null;
      try {
        const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        fresh = page.getElementById("wm-live");
      } catch {
        // The note below says so.
      }
      document.getElementById("wm-stale").hidden = Boolean(fresh);
      if (fresh) {
        update(live, fresh);
      }
    }
    setTimeout(refresh, EVERY_MS);
  }

  setTimeout(refresh, EVERY_MS);
}
