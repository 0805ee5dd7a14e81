// The box at the head of a list of messages ticks them all.
"use strict";
document.getElementById("wm-all")?.addEventListener("change", ({ target }) => {
  for (const box of target.form.querySelectorAll("[name=message]")) {
    box.checked = target.checked;
  }
});
