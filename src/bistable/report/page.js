// What the page does beside its chart.
for (const box of document.querySelectorAll(".scroll")) {
  const hint = Object.assign(document.createElement("p"), {className: "hint more", hidden: true});
  box.before(hint);
  const observer = new ResizeObserver(() => {
    const ways = [];
    if (box.scrollHeight > box.clientHeight + 1) {
      const rows = box.querySelectorAll("tbody tr").length;
      ways.push(rows ? `Scroll down in the table for all ${rows} rows ↓` : "Scroll down in it for more ↓");
    }
    if (box.scrollWidth > box.clientWidth + 1) ways.push("Scroll sideways for more →");
    hint.textContent = ways.join(" · ");
    hint.hidden = !ways.length;
  });
  for (const each of [box, box.firstElementChild]) observer.observe(each);
}

// Paper has every table, also those that are folded away on the screen.
let folded = [];
addEventListener("beforeprint", () => {
  folded.push(...document.querySelectorAll("details:not([open])"));
  for (const each of folded) each.open = true;
});
addEventListener("afterprint", () => {
  for (const each of folded) each.open = false;
  folded = [];
});

for (const button of document.querySelectorAll("button.copy")) {
  const command = button.previousElementSibling;
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {  // a page that is served without HTTPS has no clipboard
      getSelection().selectAllChildren(command);
      button.textContent = "Selected";
    }
  };
}
