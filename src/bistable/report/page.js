// What the page does beside its chart.
for (const box of document.querySelectorAll(".scroll")) {
  const hint = Object.assign(document.createElement("p"), {
    className: "hint sideways", textContent: "Scroll sideways for more →", hidden: true,
  });
  box.before(hint);
  const observer = new ResizeObserver(() => { hint.hidden = box.scrollWidth <= box.clientWidth + 1; });
  for (const each of [box, box.firstElementChild]) observer.observe(each);
}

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
