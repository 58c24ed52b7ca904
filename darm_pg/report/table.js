// A table that shows its first rows, and more on request or in print.

const PRINTED_ROWS = 200;
let isPrinting = false;

// A column has a title, a cell(row), and perhaps a kind ("number" or "short"), an onsort, and a part(row) for its bar.
function drawTable(id, columns, rows, { first, printed = PRINTED_ROWS, rest = "" }) {
  const body = element("tbody", {});
  const progress = element("span", {});
  const button = element("button", { onclick: () => grow(50)?.focus() }, "Show more");
  const more = element("p", { class: "more" }, button, progress);

  // Returns the first link that it added.
  function grow(count) {
    const added = rows.slice(body.rows.length, body.rows.length + count).map(row => tableRow(columns, row));
    body.append(...added);
    progress.textContent = `These are the first ${whole(body.rows.length)} of ${whole(rows.length)}. ${rest}`;
    more.hidden = body.rows.length === rows.length;
    return added[0]?.querySelector("a");
  }

  grow(isPrinting ? printed : first);
  const head = element("thead", {}, element("tr", {}, columns.map(tableHeading)));
  byId(id).replaceChildren(...(rows.length ? [element("table", {}, head, body), more] : []));
}

function tableHeading({ title, kind, onsort, order }) {
  const content = onsort ? element("button", { onclick: onsort, tabindex: "-1" }, title) : title;
  return element("th", { class: kind, scope: "col", "aria-sort": order }, content);
}

function tableRow(columns, row) {
  const cells = columns.map(({ title, kind = "", cell, order, part }) => {
    const bar = order && { class: `${kind} sorted`, style: `--part: ${Math.max(0, 100 * part(row)) || 0}%` };
    return element("td", { class: kind, "data-title": title, ...bar }, cell(row));
  });
  return element("tr", {}, cells);
}
