// Keeps #wm-live up to date by asking for the same page again.
"use strict";
{
  const EVERY_MS = 2000;
  const PATIENCE_MS = 30000;
  const IN_USE = "tr[data-key] :is(.wm-controls:hover, button:hover, :focus-visible)";
  const TOKEN = "#wm-live-form [name=csrfmiddlewaretoken]";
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
    if (shown.nodeName === "DETAILS") {
      fresh.open = shown.open;
    }
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) {
        shown.removeAttribute(name);
      }
    }
    for (const { name, value } of fresh.attributes) {
      shown.setAttribute(name, value);
    }
    if (shown.nodeName === "TBODY" && shown.querySelector(IN_USE)) {
      keepOrder(shown, fresh);
    }
    const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
    if (before.length === after.length) {
      before.forEach((child, at) => update(child, after[at]));
    } else {
      shown.replaceChildren(...after);
    }
  }

  // Rows stay where they are while one is in use, or a click could land on another queue's button.
  function keepOrder(shown, fresh) {
    const places = new Map([...shown.rows].map((row, at) => [row.dataset.key, at]));
    const placeOf = (row) => places.get(row.dataset.key) ?? places.size;
    const rows = [...fresh.rows].sort((one, other) => placeOf(one) - placeOf(other));
    const slots = [...fresh.rows].map((row) => {
      const slot = document.createComment("");
      row.replaceWith(slot);
      return slot;
    });
    slots.forEach((slot, at) => slot.replaceWith(rows[at]));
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
        if (fresh) {
          // Signing in again, in another tab, changes it.
          document.querySelector(TOKEN).value = page.querySelector(TOKEN).value;
        }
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
