function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A click on a column's name sorts by it, and another reverses the order. Undefined numbers stay last.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const head = button.parentElement, body = head.closest("table").tBodies[0];
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentElement.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = [...body.rows].sort((one, other) => {
      const a = one.cells[head.cellIndex], b = other.cells[head.cellIndex];
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x !== undefined && y !== undefined) return sign * (x - y);
      if (x !== y) return x === undefined ? 1 : -1;
      return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    });
    body.append(...rows);
  });
}
