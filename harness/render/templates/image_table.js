// The table of images: filtered and sorted as data, and drawn one page of rows at a time.
for (const root of document.querySelectorAll(".images")) {
  const PAGE_ROWS = 20, MAX_MENUS = 8, MAX_CHOICES = 200;
  const data = JSON.parse(root.dataset.table), part = name => root.querySelector(`[data-part="${name}"]`);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const idColumn = { name: "image id", isText: true, at: row => data.ids[row] };
  const numbers = data.numbers.map(column => ({ ...column, at: row => column.values[row] }));
  const texts = data.texts.map(column => ({ ...column, isText: true, at: row => column.choices[column.values[row]] || null }));
  const worstFirst = data.lowerIsBetter ? -1 : 1;
  let classColumn = null, sortColumn = numbers[0], sign = worstFirst, rows = [], start = 0;

  function addMenu(name, choices) {
    const menu = element("select"), label = element("label", name);
    menu.setAttribute("aria-label", name);
    menu.add(new Option("all", ""));
    choices.forEach((choice, index) => menu.add(new Option(choice || "none", index)));
    label.append(menu);
    part("filters").append(label);
    return menu;
  }

  function chooseClass(chosen) {
    classColumn = null;
    if (chosen) {
      const values = new Map();
      let row = 0;
      chosen.steps.forEach((step, index) => values.set(row += step, chosen.values[index]));
      classColumn = { ...chosen, at: row => values.get(row) ?? null };
    }
    [sortColumn, sign] = [classColumn ?? numbers[0], worstFirst];
    drawHead();
  }

  const columns = () => [idColumn, ...(classColumn ? [classColumn] : []), ...numbers, ...texts];

  function drawHead() {
    part("limit-name").textContent = `${(classColumn ?? numbers[0]).name} at ${data.lowerIsBetter ? "least" : "most"}`;
    part("head").replaceChildren(...columns().map(column => {
      const head = element("th", "", column.isText ? "text" : ""), button = element("button", column.name);
      head.scope = "col";
      head.append(button);
      button.addEventListener("click", () => {
        [sortColumn, sign] = [column, column === sortColumn ? -sign : 1];
        select();
      });
      return head;
    }));
  }

  function select() {
    const words = part("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const limit = part("limit").valueAsNumber, score = classColumn ?? numbers[0];
    const chosen = texts.filter(column => column.menu?.value), withPictures = part("pictured")?.checked;
    const matchesWords = row => {
      const text = [idColumn, ...texts].map(column => column.at(row)).join(" ").toLowerCase();
      return words.every(word => text.includes(word));
    };
    rows = [...data.ids.keys()].filter(row =>
      (!classColumn || classColumn.at(row) !== null)
      && (Number.isNaN(limit) || (score.at(row) !== null && worstFirst * (score.at(row) - limit) <= 0))
      && chosen.every(column => column.values[row] === Number(column.menu.value))
      && (!withPictures || viewer.has(data.ids[row]))
      && (!words.length || matchesWords(row)));
    // What is undefined stays last. Scores that round alike keep their exact order, which is that of the data.
    rows.sort((one, other) => {
      const a = sortColumn.at(one), b = sortColumn.at(other);
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * ((sortColumn.isText ? collator.compare(a, b) : a - b) || worstFirst * (one - other));
    });
    columns().forEach((column, index) => {
      part("head").cells[index].ariaSort = column !== sortColumn ? null : sign > 0 ? "ascending" : "descending";
    });
    drawRows(0);
  }

  function cell(column, row) {
    const value = column.at(row);
    if (column === idColumn && viewer.has(value)) {
      const holder = element("td", "", "text"), button = element("button", value, "link");
      button.title = "Open its pictures";
      button.addEventListener("click", () => viewer.openImage(value));
      holder.append(button);
      return holder;
    }
    if (column.isText) return element("td", value ?? "-", "text");
    return element("td", value?.toLocaleString("en", { minimumFractionDigits: column.digits, maximumFractionDigits: column.digits }) ?? "-");
  }

  function drawRows(first) {
    start = first;
    const end = Math.min(start + PAGE_ROWS, rows.length), text = number => number.toLocaleString("en");
    part("body").replaceChildren(...rows.slice(start, end).map(row => {
      const line = element("tr");
      line.append(...columns().map(column => cell(column, row)));
      return line;
    }));
    const total = rows.length < data.ids.length ? ` that match, among ${text(data.ids.length)}` : "";
    part("status").textContent = rows.length ? `Images ${text(start + 1)} to ${text(end)} of ${text(rows.length)}${total}` : "No image matches";
    // A button that is truly disabled would lose the keyboard's focus.
    part("previous").ariaDisabled = start === 0;
    part("next").ariaDisabled = end === rows.length;
  }

  if (data.classes.length > 1) {
    const menu = addMenu("class", data.classes.map(entry => entry.class));
    menu.addEventListener("input", () => chooseClass(data.classes[menu.value]));
  }
  for (const column of texts.filter(({ choices }) => choices.length > 1 && choices.length <= MAX_CHOICES).slice(0, MAX_MENUS)) {
    column.menu = addMenu(column.name, column.choices);
  }
  const pictured = part("pictured").parentElement;
  if (data.ids.some(viewer.has)) part("filters").append(pictured); else pictured.remove();
  part("filters").addEventListener("input", select);
  part("previous").addEventListener("click", () => drawRows(Math.max(start - PAGE_ROWS, 0)));
  part("next").addEventListener("click", () => start + PAGE_ROWS < rows.length && drawRows(start + PAGE_ROWS));
  drawHead();
  select();
}
