// Every table sorts by a click on a heading, filters by words, and keeps its first columns in view.

const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;

// Numbers by size and text by name. Empty cells come last either way.
function byCell(column, sign) {
  return (...rows) => {
    const [one, other] = rows.map((row) => row.cells[column].textContent);
    if (!one || !other) return !one - !other;
    return sign * (Number.isNaN(one - other) ? inOrder(one, other) : one - other);
  };
}

document.querySelectorAll("table").forEach((table, number) => {
  const [body] = table.tBodies, rows = [...body.rows], heads = [...table.tHead.rows[0].cells];
  const kept = remembered(`table ${number}`, { words: "", column: null, sign: 1 }), tools = element(null, "div", { className: "controls" });
  const texts = new Map(rows.map((row) => [row, [...row.cells].map((cell) => cell.textContent)]));
  const show = () => {
    const wanted = rows.filter((row) => matches(texts.get(row), kept.words));
    body.replaceChildren(...(kept.column === null ? wanted : wanted.sort(byCell(kept.column, kept.sign))));
    heads.forEach((head, n) => head.setAttribute("aria-sort", n !== kept.column ? "none" : kept.sign > 0 ? "ascending" : "descending"));
    count.textContent = wanted.length < rows.length ? `${wanted.length} of ${rows.length} rows` : "";
  };
  search(tools, "Filter", kept.words, (words) => ((kept.words = words), show()));
  const count = element(tools, "span", { className: "note" });
  if (rows.length > 1) table.parentNode.before(tools);
  heads.forEach((head, column) => {
    const title = head.textContent;
    head.replaceChildren();
    button(head, title, () => (Object.assign(kept, { sign: kept.column === column ? -kept.sign : 1, column }), show()));
  });
  new ResizeObserver(() => table.style.setProperty("--first", `${heads[0].getBoundingClientRect().width}px`)).observe(heads[0]);
  show();
});
