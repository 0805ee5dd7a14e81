// Ignores the second half of a double click on a button. If the next page has loaded by then, it
// would land on whatever is there now: Resume after Pause, or the end of another override.
"use strict";
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("#content button")) {
    event.preventDefault();
  }
});
